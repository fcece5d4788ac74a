// Op counts and totals for the steps on show, and op type by step for the whole pipeline.

/** The last row holds the totals.
 * @param {Attributes} attributes @param {string[]} header @param {CountRow[]} rows @param {(row: CountRow) => Child} drawRow */
function countTable(attributes, header, rows, drawRow) {
  const titles = header.map((name) => html("th", name));
  const table = html(
    "table",
    attributes,
    html("thead", html("tr", titles)),
    html("tbody", rows.slice(0, -1).map(drawRow)),
    html("tfoot", drawRow(rows.at(-1))),
  );
  return html("div.scroll", table);
}

/** @param {Total} total */
function drawTotal({ label, aside, texts: [before, after], note }) {
  return html(
    "div",
    { title: note },
    html("dt", label, aside && html("small", ` ${aside}`)),
    html("dd", before !== after && html("span", `${before} → `), after),
  );
}

/** @param {CountRow} row */
function pipelineRow([op, ...counts]) {
  const cells = counts.map((count, at) => {
    const change = at ? count - counts[at - 1] : 0;
    if (change) return html("td.moved", delta(change), " ", number(count));
    return html("td", count ? number(count) : "·");
  });
  return html("tr", html("td", op), cells);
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
        html("td", { title: op }, op),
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
    const table = countTable({ "aria-label": "Op counts" }, header, rows, row);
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
    const table = countTable({}, titles, rows, pipelineRow);
    fill(dialog, section("Op counts through all steps", actions, table));
    dialog.showModal();
  }
}
