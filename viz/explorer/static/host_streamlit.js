// The host in the app. Queries travel up as the component's state and responses down as its data.

const POLL_PAUSE = 350;
const REPLY_PATIENCE = 1000;
const RESPONSE_PATIENCE = 5000;

class StreamlitHost {
  drawsPictures = true;
  /** @type {Map<string, { query: Query, resolve: (response: Reply) => void }>} */
  waiting = new Map();
  prefix = Math.random().toString(36).slice(2);
  count = 0;
  /** @type {number} */ focusCount;

  /** @param {Options} options */
  constructor(options) {
    this.explorer = new Explorer(this, options);
  }

  /** @param {Query} query @returns {Promise<Reply>} */
  request(query) {
    return new Promise((resolve) => {
      this.waiting.set(`${this.prefix}${this.count++}`, { query, resolve });
      this.send();
    });
  }

  /** @param {View} view */
  moved(view) {
    if (same(view, this.view)) return;
    this.view = structuredClone(view);
    this.send();
  }

  /** @param {string} key */
  edit(key) {
    this.component.setTriggerValue("edit", key);
  }

  /** Everything that one click requests goes in one message, after the browser has painted. */
  send() {
    if (this.sending) return;
    this.sending = setTimeout(() => {
      this.sending = null;
      if (!this.explorer.root.isConnected) return;
      const queries = Object.fromEntries([...this.waiting].map(([id, { query }]) => [id, query]));
      const { serial, view } = this;
      this.component.setStateValue("page", { serial, queries, view, turn: this.count++ });
      // A reply that equals the last one never reaches `receive`, as during a long pass.
      this.pollAfter(REPLY_PATIENCE);
    });
  }

  /** Speaks again after `pause`, if the server is still at work or owes a response.
   * @param {number} pause */
  pollAfter(pause) {
    clearTimeout(this.poll);
    if (this.explorer.status?.busy || this.waiting.size)
      this.poll = setTimeout(() => this.send(), this.waiting.size ? RESPONSE_PATIENCE : pause);
  }

  /** @param {StreamlitComponent} component @param {AppUpdate} data */
  receive(component, data) {
    const { parentElement } = component;
    const { explorer } = this;
    this.component = component;
    if (explorer.root.parentNode !== parentElement) {
      parentElement.querySelector(".explorer")?.remove();
      parentElement.append(explorer.root);
      // Streamlit fades whatever a slow rerun may replace, but the explorer stays usable.
      parentElement.host?.closest("[data-stale]")?.style.setProperty("opacity", "1");
    }
    const isNew = data.outline.serial !== this.serial;
    if (isNew) this.waiting.clear();
    this.serial = data.outline.serial;
    for (const [id, response] of Object.entries(data.responses)) {
      this.waiting.get(id)?.resolve(response);
      this.waiting.delete(id);
    }
    explorer.root.style.height = data.options.height;
    explorer.update(data);
    if (data.focusCount !== this.focusCount && data.focus && !isNew)
      explorer.reveal({ key: data.focus });
    this.focusCount = data.focusCount;
    // The server has lost our state after a visit to another page, and never had it at first.
    if (!data.heard) this.send();
    else this.pollAfter(POLL_PAUSE);
  }
}

/** @param {StreamlitComponent} component */
export default function (component) {
  // Streamlit may mount the component anew on a rerun. The explorer, and its view, outlive that.
  const page = /** @type {{ passlensHosts?: Map<string, StreamlitHost> }} */ (window);
  page.passlensHosts ??= new Map();
  const hosts = page.passlensHosts;
  /** @type {AppUpdate} */
  const data = JSON.parse(new TextDecoder().decode(component.data));
  const { key, options } = data;
  const host = hosts.get(key) ?? new StreamlitHost(options);
  hosts.delete(key);
  hosts.set(key, host);
  for (const [name, old] of hosts) {
    if (hosts.size > 8 && old !== host && !old.explorer.root.isConnected) hosts.delete(name);
  }
  host.receive(component, data);
}
