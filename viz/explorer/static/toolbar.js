// The bar above the canvas (breadcrumbs, views, downloads, legend) and the caption below it.

const KEY_HELP = [
  ["← →", "Previous and next step"],
  ["P N", "Previous and next rewrite"],
  ["1 2 3", "Side by side, overlay, animate"],
  ["Wheel, + −", "Zoom"],
  ["Drag, ↑ ↓, Shift wheel", "Pan"],
  ["F", "Fit"],
  ["H", "Hide the side panels"],
  ["/", "Search"],
  ["Esc", "Deselect, then go up"],
];

class Toolbar {
  constructor(explorer) {
    this.explorer = explorer;
    this.crumbs = html("nav.crumbs", { "aria-label": "Breadcrumbs" });
    this.modes = html("div.segments", { role: "group", "aria-label": "View" });
    this.legend = html("div.legend");
    this.caption = html("div.caption");
    const formats =
      explorer.host.drawsPictures &&
      menu(
        "download",
        "Download this view",
        ["svg", "png", "pdf", "dot"].map((format) =>
          html("button.choice", { onclick: () => this.download(format) }, format.toUpperCase()),
        ),
      );
    this.element = html(
      "div.toolbar",
      {},
      this.crumbs,
      this.modes,
      explorer.search.element,
      formats,
      explorer.options.timeline &&
        iconButton("panels", "Hide or show the side panels (H)", () => explorer.togglePanels()),
      menu("help", "Legend and keys", this.legend),
    );
  }

  render() {
    const { explorer } = this;
    const { scene, mode, isDiff } = explorer.canvas;
    const crumbs = scene.crumbs.map((crumb) =>
      html(
        "button",
        {
          title: crumb.label,
          onclick: () => explorer.goTo({ scope: crumb.scope, group: crumb.group }),
        },
        crumb.label,
      ),
    );
    if (explorer.place.rewrite) crumbs.push(html("button", {}, "One rewrite"));
    fill(
      this.crumbs,
      crumbs.map((crumb, at) => [at > 0 && icon("right"), crumb]),
    );
    fill(
      this.modes,
      isDiff &&
        Object.entries(MODES).map(([name, label]) =>
          html(
            "button",
            { "aria-pressed": String(name === mode), onclick: () => explorer.setMode(name) },
            label,
          ),
        ),
    );
    if (!this.legend.firstChild) this.renderLegend(explorer.outline.families);
    this.renderCaption();
  }

  renderLegend(families) {
    const swatch = (selector, style, label, family) =>
      html("div", {}, html(selector, { style, "data-family": family }), label);
    fill(
      this.legend,
      html(
        "div",
        {},
        html("h3", {}, "Boxes"),
        Object.entries(families).map(([name, [label]]) =>
          swatch("i.swatch", familyStyle(families, name), label, name),
        ),
        swatch("i.swatch.value", null, "Graph input or output"),
        swatch("i.swatch.stacked", familyStyle(families, "group"), "Group: click to open"),
        swatch("i.swatch.dot", null, "End of a long edge: click to follow"),
      ),
      html(
        "div",
        {},
        html("h3", {}, "Keys"),
        KEY_HELP.map(([keys, action]) =>
          html("div.key-help", {}, html("span", {}, action), html("kbd", {}, keys)),
        ),
      ),
    );
  }

  renderCaption() {
    const { explorer } = this;
    const { count, current } = explorer.rewrites;
    const { reason, omitted } = explorer.canvas.scene;
    const marks =
      explorer.canvas.isDiff &&
      html(
        "div.marks",
        {},
        Object.entries(MARKS).map(([change, mark]) =>
          html("span", {}, html(`i.sign.${change}`, {}, mark), change),
        ),
      );
    const stepper =
      count > 0 &&
      html(
        "div.stepper",
        {},
        iconButton("left", "Previous rewrite (P)", () => explorer.rewrites.move(-1)),
        html(
          "span",
          {},
          current < 0 ? counted(count, "rewrite") : `${number(current + 1)} of ${number(count)}`,
        ),
        iconButton("right", "Next rewrite (N)", () => explorer.rewrites.move(1)),
      );
    const text = reason ?? explorer.summary();
    const leftOut = omitted > 0 && `${counted(omitted, "more neighbour")} in the whole graph`;
    fill(
      this.caption,
      stepper,
      html("p", { title: text }, sentence(text, text.length > 160)),
      current < 0
        ? marks
        : html(
            "button.small",
            { onclick: () => explorer.goTo({}) },
            "Show all",
            leftOut && html("span.quoted", { title: leftOut }, `+${number(omitted)}`),
          ),
    );
    this.caption.hidden = !stepper && !marks && !text;
  }

  async download(format) {
    const { explorer } = this;
    this.element.querySelector("details[open]")?.removeAttribute("open");
    const mode = explorer.canvas.mode === "overlay" ? "overlay" : "side-by-side";
    const response = await explorer.api.request({
      ...explorer.sceneQuery(),
      kind: "picture",
      format,
      mode,
    });
    if (response.error) return explorer.canvas.say(response.error, "error");
    saveFile(
      explorer.fileName(format),
      Uint8Array.from(atob(response.base64), (c) => c.charCodeAt(0)),
    );
  }
}
