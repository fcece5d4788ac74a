// The bar above the canvas (breadcrumbs, views, downloads, legend) and the caption below it.

const KEY_HELP = [
  ["← →", "Previous and next step"],
  ["P N", "Previous and next rewrite"],
  ["1 2 3", "Side by side, overlay, animate"],
  ["Wheel, + −", "Zoom"],
  ["Drag, ↑ ↓, Shift wheel", "Pan"],
  ["F", "Fit"],
  ["C", "Next colouring"],
  ["Q", "Q/DQ as marks or as nodes"],
  ["H", "Hide the side panels"],
  ["/", "Search"],
  ["Esc", "Deselect, then go up"],
];

/** @type {Record<string, string>} */
const COLOUR_HELP = {
  time: "Runs the model, and times each node",
  parameters: "The weights that each node reads",
  "multiply-adds": "Of convolutions, matrix products, attention and recurrent layers",
  error: "Runs the model and the original, and shows where their difference grows",
};

class Toolbar {
  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.crumbs = html("nav.crumbs", { "aria-label": "Breadcrumbs" });
    this.modes = html("div.segments", { role: "group", "aria-label": "View" });
    this.qdq = html("div.segments");
    this.choices = html("div", { role: "group", "aria-label": "Colour by" });
    this.colourMenu = menu("colour", "Colour by (C)", html("h3", "Colour by"), this.choices);
    this.colourMenu.setAttribute("hidden", "");
    this.legend = html("div.legend");
    this.caption = html("div.caption");
    const formats = ["svg", "png", "pdf", "dot"].map((format) =>
      html("button.choice", { onclick: () => this.download(format) }, format.toUpperCase()),
    );
    this.element = html(
      "div.toolbar",
      this.crumbs,
      this.qdq,
      this.modes,
      explorer.search.element,
      this.colourMenu,
      explorer.host.drawsPictures && menu("download", "Download this view", formats),
      explorer.options.timeline &&
        iconButton("panels", "Hide or show the side panels (H)", () => explorer.togglePanels()),
      menu("help", "Legend and keys", this.legend),
    );
  }

  render() {
    const { explorer } = this;
    const { scene, mode, isDiff } = explorer.canvas;
    const crumbs = scene.crumbs.map(({ label, scope, group }) =>
      html("button", { title: label, onclick: () => explorer.goTo({ scope, group }) }, label),
    );
    if (explorer.place.rewrite) crumbs.push(html("button", "One rewrite"));
    fill(this.crumbs, ...crumbs.map((crumb, at) => [at > 0 && icon("right"), crumb]));
    const modes = Object.entries(MODES).map(([name, label]) => {
      const onclick = () => explorer.setMode(name);
      return html("button", { "aria-pressed": String(name === mode), onclick }, label);
    });
    fill(this.modes, isDiff && modes);
    const attributes = {
      title: "Draw QuantizeLinear and DequantizeLinear as marks, or as nodes (Q)",
      "aria-pressed": String(!explorer.style.qdqNodes),
      onclick: () => explorer.toggleQdq(),
    };
    fill(this.qdq, explorer.outline.qdq && html("button", attributes, "Q/DQ"));
    if (!this.legend.firstChild) this.renderLegend(explorer.outline.families);
    this.renderColours();
    this.renderCaption();
  }

  renderColours() {
    const { explorer, colourMenu } = this;
    const { outline, style } = explorer;
    const choices = [undefined, ...outline.colours].map((colour) => {
      const onclick = () => {
        colourMenu.removeAttribute("open");
        explorer.root.focus({ preventScroll: true });
        explorer.setColour(colour);
      };
      const marks = { "aria-pressed": String(colour === style.colour), title: COLOUR_HELP[colour] };
      return html("button.choice", { ...marks, onclick }, colour ?? "operator");
    });
    fill(this.choices, choices);
    colourMenu.toggleAttribute("hidden", !outline.colours.length);
    colourMenu.classList.toggle("active", Boolean(style.colour));
  }

  /** @param {Families} families */
  renderLegend(families) {
    /** @type {(selector: string, style: string, label: string, family?: string) => Child} */
    const swatch = (selector, style, label, family) =>
      html("div", html(selector, { style, "data-family": family }), label);
    const boxes = [
      Object.entries(families).map(([name, [label]]) =>
        swatch("i.swatch", familyStyle(families, name), label, name),
      ),
      swatch("i.swatch.value", null, "Graph input or output"),
      swatch("i.swatch.stacked", familyStyle(families, "group"), "Group: click to open"),
      swatch("i.swatch.odd", null, "Instance of a block that differs"),
      swatch("i.swatch.qdq", familyStyle(families, "quantization"), "Q/DQ pair: type × scale"),
      swatch("i.swatch.dot", null, "End of a long edge: click to follow"),
    ];
    const help = KEY_HELP.map(([keys, action]) =>
      html("div.key-help", html("span", action), html("kbd", keys)),
    );
    fill(
      this.legend,
      html("div", html("h3", "Boxes"), boxes),
      html("div", html("h3", "Keys"), help),
    );
  }

  renderCaption() {
    const { explorer } = this;
    const { count, current } = explorer.rewrites;
    const { reason, omitted } = explorer.canvas.scene;
    const signs = Object.entries(MARKS).map(([change, mark]) =>
      html("span", html(`i.sign.${change}`, mark), change),
    );
    const marks = this.colours() || (explorer.canvas.isDiff && html("div.marks", signs));
    const position = `${number(current + 1)} of ${number(count)}`;
    const stepper =
      count > 0 &&
      html(
        "div.stepper",
        iconButton("left", "Previous rewrite (P)", () => explorer.rewrites.move(-1)),
        html("span", current < 0 ? counted(count, "rewrite") : position),
        iconButton("right", "Next rewrite (N)", () => explorer.rewrites.move(1)),
      );
    const summary = explorer.isStep && explorer.outline.steps[explorer.to].summary;
    const text = reason ?? (summary || "");
    const leftOut = omitted > 0 && `${counted(omitted, "more neighbour")} in the whole graph`;
    const more = leftOut && html("span.quoted", { title: leftOut }, `+${number(omitted)}`);
    const showAll = html("button.small", { onclick: () => explorer.goTo({}) }, "Show all", more);
    const words = html("p", { title: text }, sentence(text, text.length > 160));
    fill(
      this.caption,
      stepper,
      words,
      (current < 0 || explorer.style.colour) && marks,
      current >= 0 && showAll,
    );
    this.caption.hidden = !stepper && !marks && !text;
  }

  /** What the colours mean, where they are not those of the operator families. */
  colours() {
    const { legend, boxes } = this.explorer.canvas.scene;
    if (legend) {
      const ticks = legend.ticks.map((tick) => html("span", tick));
      return html("div.heat-scale", html("span", legend.title), html("div.ramp", ticks));
    }
    const keys = Object.entries({ taken: "runs there", fallback: "falls back" }).flatMap(
      ([kind, label]) => {
        const badge = boxes.find((box) => box.badge?.fallback === (kind === "fallback"))?.badge;
        const swatch = badge && html(`i.swatch.${kind}`, { style: `--provider:${badge.hue}` });
        return swatch ? [html("span", swatch, label)] : [];
      },
    );
    return keys.length > 0 && html("div.marks", keys);
  }

  /** @param {string} format */
  async download(format) {
    const { explorer } = this;
    this.element.querySelector("details[open]")?.removeAttribute("open");
    const mode = explorer.canvas.mode === "overlay" ? "overlay" : "side-by-side";
    const query = explorer.sceneQuery();
    const response = await explorer.api.request({ ...query, kind: "picture", format, mode });
    if (response.error) return explorer.canvas.say(response.error, "error");
    saveFile(
      explorer.fileName(format, undefined, explorer.style.colour),
      fromBase64(response.base64),
    );
  }
}
