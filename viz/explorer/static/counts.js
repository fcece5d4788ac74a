// Op counts and totals for the steps on show, and op type by step for the whole pipeline.

/** The last row holds the totals.
 * @param {string} label @param {string[]} header @param {Child[]} rows */
function countTable(label, header, rows) {
  const head = html("thead", html("tr", ...header.map((name) => html("th", name))));
  const body = [html("tbody", rows.slice(0, -1)), html("tfoot", rows.at(-1))];
  return html("div.scroll", html("table", { "aria-label": label }, head, body));
}

/** The name comes before its domain, since it is the end of a narrow cell that is cut off.
 * @param {string} op */
function operatorCell(op) {
  const [, domain, name] = /^([a-z][\w.]*)\.([A-Z].*)$/.exec(op) ?? [op, "", op];
  return html("td", { title: op }, name, domain && html("small", ` ${domain}`));
}

/** @param {Total} total */
function drawTotal({ label, aside, texts: [before, after], note }) {
  const term = html("dt", label, aside && html("small", ` ${aside}`));
  const figures = html("dd", before !== after && html("span", `${before} → `), after);
  return html("div", { title: note }, term, figures);
}

/** @param {CountRow} row */
function pipelineRow([op, ...counts]) {
  const cells = counts.map((count, at) => {
    const change = at ? count - counts[at - 1] : 0;
    if (change) return html("td.moved", delta(change), " ", number(count));
    return html("td", count ? number(count) : "·");
  });
  return html("tr", operatorCell(op), cells);
}

class Counts {
  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.element = html("div.counts");
    this.dialog = html("dialog", {
      onclick: (event) => event.target === this.dialog && this.dialog.close(),
    });
  }

  load() {
    const { from, to, api } = this.explorer;
    api.follow({ kind: "counts", from, to }, (response, isRepeat) => {
      // Only the totals wait for the inferred types.
      if (isRepeat) fill(this.totals, response.totals.map(drawTotal));
      else this.render(response);
    });
  }

  /** @param {Reply<"counts">} response */
  render({ rows, csv, totals, error }) {
    if (error) return fill(this.element);
    const { explorer } = this;
    const isPair = explorer.from !== explorer.to;
    const header = isPair ? ["Operator", "Before", "After", "Change"] : ["Operator", "Count"];
    /** @param {CountRow} row */
    const row = ([op, before, after, change]) =>
      html(
        change ? "tr.moved" : "tr",
        operatorCell(op),
        isPair && html("td", number(before)),
        html("td", number(after)),
        isPair && html("td", change !== 0 && delta(change)),
      );
    const save = () => saveFile(explorer.fileName("csv"), csv);
    const actions = html(
      "div.actions",
      explorer.end > 0 &&
        iconButton("table", "Op counts through all steps", () => this.showPipeline()),
      iconButton("download", "Download op counts as CSV", save),
    );
    const table = countTable("Op counts", header, rows.map(row));
    this.totals = html("dl.totals", totals.map(drawTotal));
    fill(this.element, section("Op counts", actions, table), this.totals);
  }

  async showPipeline() {
    const { explorer, dialog } = this;
    const { header, rows, csv, error } = await explorer.api.request({ kind: "pipeline" });
    if (error) return explorer.canvas.say(error, "error");
    const save = () => saveFile(explorer.fileName("csv", "pipeline"), csv);
    const actions = html(
      "div.actions",
      html("button.small", { onclick: save }, icon("download"), "CSV"),
      iconButton("close", "Close", () => dialog.close()),
    );
    const titles = header.map((name) => name.replaceAll("_", " "));
    const table = countTable(null, titles, rows.map(pipelineRow));
    fill(dialog, section("Op counts through all steps", actions, table));
    dialog.showModal();
  }
}
