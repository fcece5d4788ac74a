// The steps, with a chart of the node count. Steps that changed nothing fold away.

const VERDICTS = {
  equal: ["equal", "Verified"],
  different: ["different", "Different"],
  "not checked": ["unchecked", "Not checked"],
};

function verdictMark([status, reason]) {
  const [kind, label] = VERDICTS[status];
  const sign = { equal: icon("check"), different: icon("close"), unchecked: "?" }[kind];
  return html(`i.verdict.${kind}`, { title: `${label}. ${reason}`, "data-verdict": status }, sign);
}

class Timeline {
  constructor(explorer) {
    this.explorer = explorer;
    this.unfolded = false;
    this.head = html("div.timeline-head");
    this.list = html("div.steps");
    this.foot = html("div.timeline-foot");
    this.element = html("div.timeline", {}, this.head, this.list, this.foot);
  }

  /** The snapshots that have an entry. */
  get listed() {
    const { outline, to, isStep } = this.explorer;
    return [...outline.steps.keys()].filter(
      (at) => this.unfolded || outline.steps[at].changed || (isStep && at === to),
    );
  }

  move(by) {
    const { explorer, listed } = this;
    const end = explorer.outline.steps.length - 1;
    const [earlier, later] = explorer.isStep
      ? [explorer.to - 1, explorer.to + 1]
      : [explorer.from, explorer.from + 1];
    const next = by < 0 ? listed.findLast((at) => at <= earlier) : listed.find((at) => at >= later);
    if (next !== undefined) explorer.showStep(next);
    else if (by > 0 && listed.length > 1) explorer.compare(end, end);
  }

  render() {
    const { explorer, listed } = this;
    const { steps, converged } = explorer.outline;
    const [first, last] = [steps[0].nodes, steps.at(-1).nodes];
    const idle = steps.filter((step) => !step.changed).length;
    const lastRound = steps.filter((step) => step.round === steps.at(-1).round);
    const misses = lastRound.reduce((sum, step) => sum + (step.misses ?? 0), 0);
    const hasWork = steps.length - idle > 1;
    fill(
      this.head,
      html(
        "div.headline",
        {},
        html("b", {}, number(first), hasWork && [html("span", {}, " → "), number(last)]),
        html("span", {}, first === 1 ? "node" : "nodes"),
        last < first && html("span.delta.fewer", {}, `−${Math.round(100 - (100 * last) / first)}%`),
      ),
      hasWork && this.chart(),
      (this.statusLine = html("div.status", { role: "status" })),
      !converged && html("p.hint", {}, "The passes still had work to do when the rounds ran out."),
    );
    this.renderStatus();
    const end = steps.length - 1;
    fill(
      this.list,
      listed.map((at) => this.entry(at)),
      hasWork &&
        html(
          "button.step",
          {
            "data-step": "result",
            "aria-current": String(explorer.from === end),
            onclick: () => explorer.compare(end, end),
          },
          html("i.dot"),
          html("span.label", {}, "Result"),
          html("span.delta.none", {}, number(last)),
          html("i.verdict"),
        ),
      idle > 0 &&
        html(
          "button.fold",
          { onclick: () => this.toggleFold() },
          this.unfolded
            ? "Hide those that changed nothing"
            : `${counted(idle, "run")} changed nothing${misses ? `; ${counted(misses, "near miss", "near misses")}` : ""}`,
        ),
    );
    fill(
      this.foot,
      hasWork && [
        html(
          "button.step.all",
          {
            "data-step": "all",
            "aria-current": String(explorer.from === 0 && explorer.to === end && !explorer.isStep),
            onclick: () => explorer.compare(0, end),
          },
          html("i.dot"),
          html("span.label", {}, "All passes"),
          delta(last - first),
          explorer.verdicts ? verdictMark(explorer.verdicts.overall) : html("i.verdict"),
        ),
        html("div.compare", {}, "Compare", this.chooser("from"), "with", this.chooser("to")),
      ],
    );
    this.list
      .querySelector("[aria-current=true]")
      ?.scrollIntoView({ block: "nearest", container: "nearest" });
  }

  renderStatus() {
    const { status, verdicts } = this.explorer;
    if (status?.busy)
      return fill(this.statusLine, html("span.spinner"), html("span", {}, status.text));
    if (status) return fill(this.statusLine, html("span.problem", {}, status.text));
    if (!verdicts) return fill(this.statusLine);
    const [verdict, reason] = verdicts.overall;
    const text =
      verdict === "equal" ? "Verified: same outputs" : `${VERDICTS[verdict][1]}. ${reason}`;
    fill(
      this.statusLine,
      verdictMark(verdicts.overall),
      html(
        "span",
        { title: reason },
        verdicts.guilty &&
          html(
            "button.link",
            { onclick: () => this.explorer.showRewrite(verdicts.guilty) },
            "Show the guilty rewrite.",
          ),
        " ",
        text,
      ),
    );
  }

  toggleFold() {
    this.unfolded = !this.unfolded;
    this.render();
  }

  entry(at) {
    const { explorer } = this;
    const step = explorer.outline.steps[at];
    const verdict = explorer.verdicts?.steps[at];
    const onclick = (event) =>
      event.shiftKey ? explorer.compare(explorer.to, at) : explorer.showStep(at);
    const classes = [
      !step.changed && "idle",
      !explorer.isStep && explorer.from < at && at <= explorer.to && "within",
    ];
    return html(
      ["button.step", ...classes.filter(Boolean)].join("."),
      {
        "data-step": step.label,
        "aria-current": String(explorer.isStep && at === explorer.to),
        title: step.summary,
        onclick,
      },
      html("i.dot"),
      html(
        "span.label",
        {},
        at ? step.name : "Original",
        step.round > 1 && html("small", {}, `round ${step.round}`),
      ),
      at > 0 && step.changed
        ? delta(step.delta)
        : html(
            "span.delta.none",
            {},
            at
              ? step.misses > 0 && counted(step.misses, "near miss", "near misses")
              : number(step.nodes),
          ),
      verdict ? verdictMark(verdict) : html("i.verdict"),
    );
  }

  chooser(end) {
    const { explorer } = this;
    const { steps } = explorer.outline;
    const changed = [...steps.keys()].filter((at) => steps[at].changed);
    const chosen = changed.findLast((at) => at <= explorer[end]);
    const onchange = (event) =>
      explorer.compare(Number(event.target.value), explorer[end === "to" ? "from" : "to"]);
    return html(
      "select",
      { "aria-label": end === "to" ? "Compare with" : "Compare from", onchange },
      changed.map((at) => html("option", { value: at, selected: at === chosen }, steps[at].label)),
    );
  }

  chart() {
    const { explorer } = this;
    const { steps } = explorer.outline;
    const changed = [...steps.keys()].filter((at) => steps[at].changed);
    const most = Math.max(1, ...steps.map((step) => step.nodes));
    return html(
      "div.chart",
      { role: "img", "aria-label": "Nodes after each step" },
      changed.map((at) => {
        const isShown =
          explorer.from === explorer.to
            ? at === changed.findLast((n) => n <= explorer.to)
            : explorer.from < at && at <= explorer.to;
        return html(
          isShown ? "div.shown" : "div",
          {
            title: `${steps[at].label}: ${counted(steps[at].nodes, "node")}`,
            onclick: () => explorer.showStep(at),
          },
          html("i", { style: `height:${(100 * steps[at].nodes) / most}%` }),
        );
      }),
    );
  }
}
