// The steps, with a chart of the node count. Steps that changed nothing fold away.

const VERDICTS = {
  equal: ["equal", "Verified"],
  different: ["different", "Different"],
  failed: ["different", "Failed"],
  lossy: ["lossy", "Lossy"],
  "not checked": ["unchecked", "Not checked"],
};

/** @param {Verdict | null} verdict */
function verdictMark(verdict) {
  if (!verdict) return html("i.verdict");
  const [status, reason] = verdict;
  const [kind, label] = VERDICTS[status];
  const sign = { equal: icon("check"), different: icon("close"), lossy: "≈", unchecked: "?" }[kind];
  return html(`i.verdict.${kind}`, { title: `${label}. ${reason}`, "data-verdict": status }, sign);
}

/** @param {Attributes} attributes @param {Child} label @param {Child} figure */
function stepButton(attributes, label, figure) {
  const parts = [html("i.dot"), html("span.label", label), figure, verdictMark(null)];
  return html("button.step", attributes, parts);
}

/** @param {Child} text */
const plainFigure = (text) => html("span.delta.none", text);
/** @param {number} count */
const nearMisses = (count) => counted(count, "near miss", "near misses");

/** The snapshot up to `at` that last differed from the one before it.
 * @param {Step[]} steps @param {number} at */
const lastChange = (steps, at) => steps.findLastIndex((step, n) => step.changed && n <= at);

class Timeline {
  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.unfolded = false;
    this.head = html("div.timeline-head");
    this.statusLine = html("div.status", { role: "status" });
    this.list = html("div.steps");
    this.foot = html("div.timeline-foot");
    this.element = html("div.timeline", this.head, this.list, this.foot);
  }

  /** The snapshots that have an entry. */
  get listed() {
    const { outline, to, isStep } = this.explorer;
    return [...outline.steps.keys()].filter(
      (at) => this.unfolded || outline.steps[at].changed || (isStep && at === to),
    );
  }

  /** The snapshots that differ from the one before, and the original. */
  get changed() {
    const { steps } = this.explorer.outline;
    return [...steps.keys()].filter((at) => steps[at].changed);
  }

  /** @param {number} by */
  move(by) {
    const { explorer, listed } = this;
    const [earlier, later] = explorer.isStep
      ? [explorer.to - 1, explorer.to + 1]
      : [explorer.from, explorer.from + 1];
    const next = by < 0 ? listed.findLast((at) => at <= earlier) : listed.find((at) => at >= later);
    if (next !== undefined) explorer.showStep(next);
    else if (by > 0 && listed.length > 1) explorer.compare(explorer.end, explorer.end);
  }

  render() {
    const hasWork = this.changed.length > 1;
    fill(this.head, this.headline(hasWork));
    const entries = this.listed.map((at) => this.entry(at));
    fill(this.list, entries, hasWork && this.resultEntry(), this.foldButton());
    const compare = ["Compare", this.chooser("from"), "with", this.chooser("to")];
    fill(this.foot, hasWork && [this.allEntry(), html("div.compare", compare)]);
    this.renderNews();
    scrollToCurrent(this.list);
  }

  /** In place, so that news from the server undoes no scroll, click or open menu. */
  renderNews() {
    const { verdicts } = this.explorer;
    for (const entry of this.element.querySelectorAll("[data-verdict-of]")) {
      const at = entry.dataset.verdictOf;
      const mark = verdictMark(at === "all" ? verdicts?.overall : verdicts?.steps[at]);
      if (!mark.isEqualNode(entry.lastChild)) entry.lastChild.replaceWith(mark);
    }
    const room = this.list.clientHeight;
    this.renderStatus();
    // A long verdict takes room from the list, which may push the step on show out of it.
    if (this.list.clientHeight < room) scrollToCurrent(this.list);
  }

  /** @param {boolean} hasWork */
  headline(hasWork) {
    const { steps, converged } = this.explorer.outline;
    const [first, last] = [steps[0].nodes, steps.at(-1).nodes];
    return [
      html(
        "div.headline",
        html("b", number(first), hasWork && [html("span", " → "), number(last)]),
        html("span", first === 1 ? "node" : "nodes"),
        last < first && html("span.delta.fewer", `−${Math.round(100 - (100 * last) / first)}%`),
      ),
      hasWork && this.chart(),
      this.statusLine,
      !converged && hint("The passes still had work to do when the rounds ran out."),
    ];
  }

  renderStatus() {
    const { status, verdicts } = this.explorer;
    if (status?.busy) return fill(this.statusLine, html("span.spinner"), html("span", status.text));
    if (status) return fill(this.statusLine, html("span.problem", status.text));
    if (!verdicts) return fill(this.statusLine);
    const [verdict, reason] = verdicts.overall;
    const text =
      verdict === "equal" ? "Verified: same outputs" : `${VERDICTS[verdict][1]}. ${reason}`;
    const onclick = () => this.explorer.showRewrite(verdicts.guilty);
    const link = verdicts.guilty && html("button.link", { onclick }, "Show the guilty rewrite.");
    const by = verdicts.judges && html("span.judges", `Judged by ${verdicts.judges}.`);
    const lines = verdicts.notes.map((note) => html("p", {}, note));
    const summary = html("summary", {}, `Left open (${lines.length})`);
    const notes = lines.length > 0 && html("details.judges", {}, summary, ...lines);
    const message = html("span", { title: reason }, link, " ", text, by, notes);
    fill(this.statusLine, verdictMark(verdicts.overall), message);
  }

  foldButton() {
    const { steps, misses } = this.explorer.outline;
    const idle = steps.length - this.changed.length;
    const folded = `${counted(idle, "run")} changed nothing${misses ? `; ${nearMisses(misses)}` : ""}`;
    const label = this.unfolded ? "Hide those that changed nothing" : folded;
    const onclick = () => {
      this.unfolded = !this.unfolded;
      this.render();
    };
    return idle > 0 && html("button.fold", { onclick }, label);
  }

  /** @param {number} at */
  entry(at) {
    const { explorer } = this;
    const step = explorer.outline.steps[at];
    /** @type {Attributes} */
    const attributes = {
      "data-step": step.label,
      "data-verdict-of": at,
      "aria-current": String(explorer.isStep && at === explorer.to),
      title: step.summary,
      onclick: (event) =>
        event.shiftKey ? explorer.compare(explorer.to, at) : explorer.showStep(at),
    };
    if (at === 0) return stepButton(attributes, "Original", plainFigure(number(step.nodes)));
    const round = step.round > 1 && [html("i.word", "round "), String(step.round)];
    const aside = step.lossy ? "lossy" : round;
    const label = [step.name, aside && html("small", aside)];
    const misses = step.misses > 0 && counted(step.misses, "miss", "misses");
    const figure = step.changed ? delta(step.delta) : plainFigure(misses);
    const button = stepButton(attributes, label, figure);
    button.classList.toggle("idle", !step.changed);
    button.classList.toggle("within", !explorer.isStep && explorer.from < at && at <= explorer.to);
    return button;
  }

  resultEntry() {
    const { explorer } = this;
    const { outline, from, end } = explorer;
    const onclick = () => explorer.compare(end, end);
    const attributes = { "data-step": "result", "aria-current": String(from === end), onclick };
    return stepButton(attributes, "Result", plainFigure(number(outline.steps[end].nodes)));
  }

  allEntry() {
    const { explorer } = this;
    const { outline, from, to, end } = explorer;
    const attributes = {
      "data-step": "all",
      "data-verdict-of": "all",
      "aria-current": String(from === 0 && to === end && !explorer.isStep),
      onclick: () => explorer.compare(0, end),
    };
    const change = outline.steps[end].nodes - outline.steps[0].nodes;
    return stepButton(attributes, "All passes", delta(change));
  }

  /** @param {keyof Between} end */
  chooser(end) {
    const { explorer } = this;
    const { steps } = explorer.outline;
    const chosen = lastChange(steps, explorer[end]);
    const options = this.changed.map((at) =>
      html("option", { value: at, selected: at === chosen }, steps[at].label),
    );
    const [label, other] = end === "to" ? ["with", explorer.from] : ["from", explorer.to];
    const select = html("select", { "aria-label": `Compare ${label}` }, options);
    select.onchange = () => explorer.compare(Number(select.value), other);
    return select;
  }

  chart() {
    const { explorer } = this;
    const { steps } = explorer.outline;
    const { from, to } = explorer;
    const most = Math.max(1, ...steps.map((step) => step.nodes));
    const bars = this.changed.map((at) => {
      const { label, nodes } = steps[at];
      const isShown = from === to ? at === lastChange(steps, to) : from < at && at <= to;
      const title = `${label}: ${counted(nodes, "node")}`;
      const bar = html("i", { style: `height:${(100 * nodes) / most}%` });
      const onclick = () => explorer.showStep(at);
      return html(isShown ? "div.shown" : "div", { title, onclick }, bar);
    });
    return html("div.chart", { role: "img", "aria-label": "Nodes after each step" }, bars);
  }
}
