// The search field and its results.

const TYPING_PAUSE = 80;

class Search {
  constructor(explorer) {
    this.explorer = explorer;
    Object.assign(this, { entries: [], isOpen: false, isWaiting: false, chooseOnArrival: false });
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
    this.element = html("div.search", {}, icon("search"), this.input, this.results);
  }

  typed() {
    this.close();
    if (!this.input.value.trim()) return;
    this.isOpen = this.isWaiting = true;
    this.timer = setTimeout(() => this.ask(), TYPING_PAUSE);
  }

  /** Results that are on show stay there until the answer comes. */
  ask() {
    const { from, to, questions } = this.explorer;
    const query = { kind: "search", text: this.input.value.trim(), from, to };
    questions.follow("search", query, ({ entries = [], count }) => {
      Object.assign(this, { entries, count, current: 0, isWaiting: false });
      if (this.chooseOnArrival && entries.length) this.choose(entries[0]);
      else this.render();
    });
  }

  close() {
    clearTimeout(this.timer);
    this.explorer.questions.drop("search");
    Object.assign(this, { entries: [], isOpen: false, isWaiting: false, chooseOnArrival: false });
    this.results.hidden = true;
  }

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
    const more = this.count - this.entries.length;
    this.results.hidden = false;
    fill(
      this.results,
      this.entries.map((entry, at) =>
        html(
          "button.result",
          {
            role: "option",
            "aria-selected": String(at === this.current),
            onmousedown: () => this.choose(entry), // A new list may replace it before the click.
          },
          html("b", {}, entry.op),
          html("span.tail", {}, html("bdi", {}, entry.name)),
          this.fate(entry),
        ),
      ),
      !this.entries.length && html("p.hint", {}, "No node or tensor has that in its name."),
      more > 0 &&
        html("p.hint", {}, `${number(more)} more. Type another word to narrow them down.`),
    );
    this.results.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }

  fate({ first, last }) {
    const { steps } = this.explorer.outline;
    if (last + 1 < steps.length)
      return html("em.removed", {}, `removed by ${steps[last + 1].label}`);
    return first > 0 && html("em.added", {}, `added by ${steps[first].label}`);
  }

  /** A node that these two snapshots lack is shown in the step that removed or added it. */
  choose({ key, scope, first, last }) {
    const { from, to } = this.explorer;
    const isShown = [from, to].some((at) => first <= at && at <= last);
    const span = isShown ? [from, to] : spanOfStep(first > to ? first : last + 1);
    this.close();
    this.explorer.root.focus({ preventScroll: true });
    this.explorer.reveal({ key, scope }, span);
  }
}
