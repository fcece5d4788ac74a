// The host in a report or a notebook. It replays the responses that offline.py recorded.

const NOT_RECORDED = {
  error: "This file does not hold that view. The app shows every view of the model.",
};

class OfflineHost {
  constructor(data) {
    this.data = data;
  }

  moved() {}

  async request(query) {
    const recorded = this.recorded(query) ?? this.recorded(this.inRecordedSpan(query));
    // The inspector's responses are recorded for whole steps only.
    if (recorded && query.rewrite)
      return {
        ...recorded,
        moments: [
          [query.rewrite[0], 0],
          [query.rewrite[0] + 1, 0],
        ],
      };
    if (recorded) return recorded;
    if (query.kind === "details") return this.details(query) ?? NOT_RECORDED;
    if (query.rewrite) return this.rewrite(query.rewrite) ?? NOT_RECORDED;
    if (query.reveal) return this.reveal(this.inRecordedSpan(query)) ?? NOT_RECORDED;
    return NOT_RECORDED;
  }

  /** Steps that changed nothing are no part of a span, so another may show the same two models. */
  inRecordedSpan(query) {
    const models = (span) => span.map((at) => lastChange(this.data.outline.steps, at));
    const wanted = models([query.from, query.to]);
    const [from, to] = this.data.spans.find((span) => same(models(span), wanted)) ?? [];
    return to === undefined ? query : { ...query, from, to };
  }

  recorded(query) {
    const number = this.data.queries[queryKey(query)];
    return number === undefined ? null : JSON.parse(this.data.responses[number]);
  }

  details({ key, at: [steps], scope }) {
    const versions = this.data.details[key[0] === "n" ? key : queryKey({ [key]: scope })];
    const [, number] = versions?.findLast(([at]) => at <= steps) ?? versions?.[0] ?? [];
    return versions && JSON.parse(this.data.responses[number]);
  }

  /** A rewrite that has no view of its own is shown in its step. */
  rewrite(rewrite) {
    const span = { from: rewrite[0], to: rewrite[0] + 1 };
    const items = this.recorded({ kind: "changes", ...span })?.rewrites.flatMap(
      (group) => group.items,
    );
    const { key, reason } = items?.find((item) => same(item.rewrite, rewrite)) ?? {};
    const scene =
      (key && this.reveal({ ...span, reveal: key })) || this.recorded({ kind: "scene", ...span });
    return scene && { ...scene, reason };
  }

  /** Any recorded scene of these steps that has the box, or for a constant the box of its reader. */
  reveal({ from, to, reveal, scope }) {
    const reader = this.details({ key: reveal, at: [from], scope })?.outputs?.[0]?.links[0]?.key;
    for (const target of [reveal, reader].filter(Boolean)) {
      for (const [key, number] of Object.entries(this.data.queries)) {
        const query = Object.fromEntries(JSON.parse(key));
        const text = this.data.responses[number];
        if (query.kind !== "scene" || query.from !== from || query.to !== to) continue;
        const scene =
          target[0] === "n" && !text.includes(`"key":"${target}"`) ? {} : JSON.parse(text);
        const isThere = scene.boxes?.some((box) => box.key === target);
        if (isThere && (target[0] === "n" || same(scene.scope, scope)))
          return { ...scene, target, host: target };
      }
    }
    return null;
  }
}

class ExplorerElement extends HTMLElement {
  async connectedCallback() {
    if (this.shadowRoot) return;
    const shadow = this.attachShadow({ mode: "open" });
    const packed = Uint8Array.from(atob(this.dataset.responses), (character) =>
      character.charCodeAt(0),
    );
    const data = await new Response(
      new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")),
    ).json();
    const explorer = new Explorer(new OfflineHost(data), data.options);
    shadow.append(html("style", {}, STYLES), explorer.root);
    explorer.update(data);
  }
}

if (!customElements.get("passlens-explorer"))
  customElements.define("passlens-explorer", ExplorerElement);
