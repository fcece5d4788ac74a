// Op counts and totals for the steps on show, and op type by step for the whole pipeline.

const TOTALS = [
  ["parameters", "Parameters", 1000, ["", " k", " M", " B", " T"]],
  ["bytes", "Weights", 1024, [" B", " KB", " MB", " GB", " TB"]],
  ["macs", "Multiply-adds", 1000, ["", " k", " M", " G", " T"]],
];

function scaled(value, base, units) {
  const power = clamp(Math.floor(Math.log(value || 1) / Math.log(base)), 0, units.length - 1);
  return `${power ? Number((value / base ** power).toPrecision(3)) : value}${units[power]}`;
}

class Counts {
  constructor(explorer) {
    this.explorer = explorer;
    this.element = html("div.counts");
    this.dialog = html("dialog", {
      onclick: (event) => event.target === this.dialog && this.dialog.close(),
    });
  }

  load() {
    const { from, to, questions } = this.explorer;
    questions.follow("counts", { kind: "counts", from, to }, (answer) => this.render(answer));
  }

  render({ rows, csv, totals, error }) {
    if (error) return fill(this.element);
    const isPair = this.explorer.from !== this.explorer.to;
    const row = ([op, before, after, change]) =>
      html(
        change ? "tr.moved" : "tr",
        {},
        html("td", { title: op }, op),
        isPair && html("td", {}, number(before)),
        html("td", {}, number(after)),
        isPair && html("td", {}, change !== 0 && delta(change)),
      );
    const actions = html(
      "div.actions",
      {},
      this.explorer.outline.steps.length > 1 &&
        iconButton("table", "Op counts through all steps", () => this.showPipeline()),
      iconButton("download", "Download op counts as CSV", () =>
        saveFile(this.explorer.fileName("csv"), csv),
      ),
    );
    fill(
      this.element,
      section(
        "Op counts",
        actions,
        html(
          "div.scroll",
          {},
          html(
            "table",
            { "aria-label": "Op counts" },
            html(
              "thead",
              {},
              html(
                "tr",
                {},
                (isPair ? ["Operator", "Before", "After", "Change"] : ["Operator", "Count"]).map(
                  (name) => html("th", {}, name),
                ),
              ),
            ),
            html("tbody", {}, rows.slice(0, -1).map(row)),
            html("tfoot", {}, row(rows.at(-1))),
          ),
        ),
      ),
      html(
        "dl.totals",
        {},
        TOTALS.map((total) => this.total(totals, ...total)),
      ),
    );
  }

  total(totals, name, label, base, units) {
    const isMacs = name === "macs";
    const [before, after] = totals.map((side) =>
      side[name] === undefined
        ? "…"
        : (isMacs && side.uncounted ? "≥ " : "") + scaled(side[name], base, units),
    );
    const { assumed = [], uncounted } = totals[1];
    const notes = [totals.map((side) => number(side[name] ?? 0)).join(" → ")];
    if (isMacs && assumed.length) notes.push(`With ${assumed.join(", ")} taken as 1.`);
    if (isMacs && uncounted)
      notes.push(`${counted(uncounted, "product")} of unknown shape left out.`);
    return html(
      "div",
      { title: notes.join("\n") },
      html("dt", {}, label, isMacs && assumed.length > 0 && html("small", {}, " at size 1")),
      html("dd", {}, before !== after && html("span", {}, `${before} → `), after),
    );
  }

  async showPipeline() {
    const { header, rows, csv, error } = await this.explorer.questions.ask({ kind: "pipeline" });
    if (error) return;
    const row = ([op, ...counts]) =>
      html(
        "tr",
        {},
        html("td", {}, op),
        counts.map((count, at) => {
          const change = at ? count - counts[at - 1] : 0;
          return html(
            change ? "td.moved" : "td",
            {},
            change !== 0 && delta(change),
            " ",
            count || change ? number(count) : "·",
          );
        }),
      );
    fill(
      this.dialog,
      section(
        "Op counts through all steps",
        html(
          "div.actions",
          {},
          html(
            "button.small",
            { onclick: () => saveFile(this.explorer.fileName("csv", "pipeline"), csv) },
            icon("download"),
            "CSV",
          ),
          iconButton("close", "Close", () => this.dialog.close()),
        ),
        html(
          "div.scroll",
          {},
          html(
            "table",
            {},
            html(
              "thead",
              {},
              html(
                "tr",
                {},
                header.map((name) => html("th", {}, name.replaceAll("_", " "))),
              ),
            ),
            html("tbody", {}, rows.slice(0, -1).map(row)),
            html("tfoot", {}, row(rows.at(-1))),
          ),
        ),
      ),
    );
    this.dialog.showModal();
  }
}
