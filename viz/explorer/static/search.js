// Search by node name, op type or tensor name, over the index from search_index.py.

const TYPING_PAUSE = 80;
const MAX_RESULTS = 60;

/** The entries with every word of `text`: whole matches first, then those that are `shown`.
 * @param {SearchEntry[]} entries @param {string} text @param {Span} shown */
function findEntries(entries, text, shown) {
  const whole = text.trim().toUpperCase(); // Unlike lower case, it equates "ß" and "ss".
  const words = whole.split(/\s+/);
  /** @type {SearchEntry[][]} */
  const byRank = [[], [], [], []];
  for (const entry of entries) {
    const { name, op, instance, tensors } = entry;
    entry.text ??= ["", name, op, instance, ...tensors, ""].join("\n").toUpperCase();
    if (!words.every((word) => entry.text.includes(word))) continue;
    const isWhole = entry.text.includes(`\n${whole}\n`);
    byRank[(isWhole ? 0 : 2) + (existsIn(entry, shown) ? 0 : 1)].push(entry);
  }
  return byRank.flat();
}

/** @param {SearchEntry} entry @param {Span} span */
const existsIn = ({ first, last }, span) => span.some((at) => first <= at && at <= last);

class Search {
  /** @type {SearchEntry[]} */ entries = [];
  isOpen = false;
  isWaiting = false;
  chooseOnArrival = false;

  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.input = html("input", {
      type: "search",
      placeholder: "Search nodes",
      "aria-label": "Search by node name, op type or tensor name",
      spellcheck: "false",
      oninput: () => this.typed(),
      onfocus: () => this.typed(),
      onblur: () => this.close(),
      onkeydown: (event) => this.pressed(event),
    });
    // Pressing a result must not take the focus, which would close the list.
    this.results = html("div.popup.results", {
      role: "listbox",
      hidden: true,
      onmousedown: (event) => event.preventDefault(),
    });
    this.element = html("div.search", icon("search"), this.input, this.results);
  }

  typed() {
    this.close();
    if (!this.input.value.trim()) return;
    this.isOpen = this.isWaiting = true;
    this.timer = setTimeout(() => this.load(), TYPING_PAUSE);
  }

  /** Results that are on show stay there until the index comes. */
  load() {
    const { explorer } = this;
    explorer.api.follow({ kind: "index" }, (index) => {
      const { from, to } = explorer;
      const found = findEntries(index.entries ?? [], this.input.value, [from, to]);
      this.entries = found.slice(0, MAX_RESULTS);
      this.unlisted = found.length - this.entries.length;
      this.current = 0;
      this.isWaiting = false;
      if (this.chooseOnArrival && found.length) this.choose(found[0]);
      else this.render();
    });
  }

  close() {
    clearTimeout(this.timer);
    this.explorer.api.drop("index");
    this.entries = [];
    this.isOpen = this.isWaiting = this.chooseOnArrival = false;
    this.results.hidden = true;
  }

  /** @param {KeyboardEvent} event */
  pressed(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") this.input.blur();
    else if (event.key === "Enter" && this.isWaiting) this.chooseOnArrival = true;
    else if (event.key === "Enter" && this.entries.length) this.choose(this.entries[this.current]);
    else if (by && this.entries.length) {
      event.preventDefault();
      this.current = clamp(this.current + by, 0, this.entries.length - 1);
      this.render();
    }
  }

  render() {
    const options = this.entries.map((entry, at) => {
      const onmousedown = () => this.choose(entry); // A new list may replace it before the click.
      const attributes = { role: "option", "aria-selected": `${at === this.current}`, onmousedown };
      const shown = entry.instance ? entry.name : briefName(entry.name);
      const name = html("span.tail", { title: entry.name }, html("bdi", shown));
      const place = [entry.instance && html("span.instance", entry.instance), name];
      return html("button.result", attributes, html("b", entry.op), place, this.fate(entry));
    });
    const none = !options.length && hint("No node or tensor has that in its name.");
    const more = `${number(this.unlisted)} more. Type another word to narrow them down.`;
    fill(this.results, options, none, this.unlisted > 0 && hint(more));
    this.results.hidden = false;
    this.results.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }

  /** @param {SearchEntry} entry */
  fate({ first, last }) {
    const { steps } = this.explorer.outline;
    if (last + 1 < steps.length) return html("em.removed", `removed by ${steps[last + 1].label}`);
    return first > 0 && html("em.added", `added by ${steps[first].label}`);
  }

  /** A node that these two snapshots lack is shown in the step that removed or added it.
   * @param {SearchEntry} entry */
  choose(entry) {
    const { key, scope, first, last } = entry;
    const { from, to } = this.explorer;
    const span = existsIn(entry, [from, to])
      ? [from, to]
      : spanOfStep(first > to ? first : last + 1);
    this.close();
    this.explorer.root.focus({ preventScroll: true });
    this.explorer.reveal({ key, scope }, span);
  }
}
