// Everything about the selected box: attributes, values, weights, history and documentation.

function operatorText({ text, since, parts }) {
  if (!parts) return html("p.hint", {}, "The ONNX standard has no such operator at this opset.");
  // The standard's text is wrapped by hand. Only its code and its lists keep their lines.
  const flowed = (paragraph) =>
    /```|\n\s*[-*] |\n {2}/.test(paragraph)
      ? paragraph.replaceAll("```", "").trim()
      : paragraph.replace(/\s+/g, " ");
  return [
    html("p.hint", {}, `As defined since opset ${since}.`),
    text.split(/\n\s*\n/).map((paragraph) => html("p.prose", {}, flowed(paragraph))),
    parts.map(([name, description]) => html("p.prose", {}, html("b", {}, name), " ", description)),
  ];
}

class Inspector {
  constructor(explorer) {
    this.explorer = explorer;
    this.element = html("div.inspector", { "aria-label": "Inspector", role: "region" });
    this.documentationOpen = false;
  }

  load() {
    const { selection, canvas, api } = this.explorer;
    this.element.classList.toggle("empty", !selection);
    if (!selection) {
      api.drop("details");
      delete this.element.dataset.key;
      return fill(
        this.element,
        section(
          "Inspector",
          null,
          html("p.hint", {}, "Click a node to see its attributes, weights and history."),
        ),
      );
    }
    const box = canvas.box(selection.key);
    const moments = canvas.scene?.moments ?? [
      [this.explorer.from, 0],
      [this.explorer.to, 0],
    ];
    const side = selection.pane === "before" ? 0 : 1;
    const query = (at) => ({
      kind: "details",
      key: selection.key,
      at,
      scope: selection.key[0] === "n" ? undefined : selection.scope,
    });
    const otherSide = box?.change === "changed" && api.request(query(moments[1 - side]));
    if (box && this.element.dataset.key !== box.key) {
      const face = box.faces.at(-side) ?? box.faces.find(Boolean);
      delete this.element.dataset.key;
      fill(
        this.element,
        this.heading({ title: box.op || box.kind, name: box.name, family: face.family }, box),
      );
    }
    api.follow(query(moments[side]), async (details) => {
      const other = await otherSide;
      if (this.explorer.selection === selection) this.render(details, other, box, side);
    });
  }

  render(details, other, box, side) {
    const { explorer } = this;
    if (details.error)
      return fill(this.element, section("Inspector", null, html("p.hint", {}, details.error)));
    const {
      attributes = [],
      inputs = [],
      outputs = [],
      metadata = [],
      bodies = [],
      unlisted,
    } = details;
    const open = (scope) =>
      html(
        "button.small",
        { onclick: () => explorer.goTo({ scope, group: "" }) },
        `Open ${scope.at(-1)[1] === "()" ? "function" : scope.at(-1)[1]}`,
        icon("right"),
      );
    if (this.element.dataset.key !== explorer.selection.key) this.element.scrollTop = 0;
    this.element.dataset.key = explorer.selection.key;
    fill(
      this.element,
      this.heading(details, box),
      details.doc && html("p.prose", {}, details.doc),
      bodies.length > 0 && html("div.bodies", {}, bodies.map(open)),
      attributes.length > 0 &&
        section(
          "Attributes",
          null,
          html(
            "dl.pairs",
            {},
            attributes.map((one) => this.attribute(one, other, side)),
          ),
        ),
      inputs.length > 0 &&
        section(
          "Inputs",
          null,
          inputs.map((value) => this.value(value, "from", details.provisional)),
        ),
      outputs.length > 0 &&
        section(
          "Outputs",
          null,
          outputs.map((value) => this.value(value, "to", details.provisional)),
        ),
      unlisted > 0 && html("p.hint", {}, `And ${counted(unlisted, "more value")}.`),
      details.events && explorer.outline.steps.length > 1 && this.history(details),
      details.operator && this.documentation(details.operator),
      metadata.length > 0 &&
        html(
          "details.more",
          {},
          html("summary", {}, icon("right"), "Metadata"),
          metadata.map(([name, text]) => html("p.prose", {}, html("b", {}, name), "\n", text)),
        ),
    );
  }

  heading({ title, name, family, editable }, box) {
    const { explorer } = this;
    const { selection, host } = explorer;
    const change = box?.change !== "kept" && box?.change;
    return html(
      "div.heading",
      { style: familyStyle(explorer.outline.families, family) },
      html(
        "div",
        {},
        html("i.swatch"),
        html("h2", {}, title),
        change && html(`span.chip.${change}`, {}, `${MARKS[change]} ${change}`),
        html(
          "div.actions",
          {},
          explorer.options.editable &&
            editable &&
            html("button.small", { onclick: () => host.edit(selection.key) }, icon("edit"), "Edit"),
          iconButton("close", "Deselect (Esc)", () => explorer.select(null)),
        ),
      ),
      html("p.name", {}, breakable(name)),
    );
  }

  attribute({ name, text, set, default: standard }, other, side) {
    const otherText =
      other?.attributes && (other.attributes.find((one) => one.name === name)?.text ?? "not set");
    const differs = otherText && otherText !== text;
    let note = standard && `default ${standard}`;
    if (!set || standard === text) note = "default";
    if (differs) note = `${side ? "was" : "becomes"} ${otherText}`;
    return html(
      set ? "div" : "div.unset",
      {},
      html("dt", {}, name),
      html("dd", {}, text, note && html(differs ? "small.differs" : "small", {}, note)),
    );
  }

  value({ role, name, type, values, statistics, problem, links, more }, direction, isInferring) {
    if (!name)
      return html(
        "div.value.unset",
        {},
        html("div.line", {}, html("b", {}, role), html("span.type", {}, "omitted")),
      );
    return html(
      "div.value",
      {},
      html(
        "div.line",
        {},
        role && html("b", {}, role),
        html("span.type", {}, type || (isInferring ? "inferring…" : "unknown type")),
      ),
      html("div.name.tail", { title: name }, html("bdi", {}, name)),
      values && html("code", {}, values),
      problem && html("p.problem", {}, problem),
      statistics && this.statistics(statistics),
      links.length > 0 &&
        html(
          "div.links",
          {},
          html("span", {}, direction),
          links.map((link) => this.link(link)),
          more > 0 && `and ${number(more)} more`,
        ),
    );
  }

  link({ key, scope, op, name }, span) {
    return html(
      "button.link",
      { title: name, onclick: () => this.explorer.reveal({ key, scope }, span) },
      op,
    );
  }

  statistics({ figures = [], histogram, note }) {
    const most = Math.sqrt(Math.max(...(histogram ?? [1])));
    return html(
      "div.statistics",
      {},
      histogram &&
        html(
          "div.histogram",
          { role: "img", "aria-label": "Histogram, on a square-root scale" },
          histogram.map((count) =>
            html("i", {
              style: `height:${(100 * Math.sqrt(count)) / most}%`,
              title: counted(count, "value"),
            }),
          ),
        ),
      html(
        "div.figures",
        {},
        figures.map(([name, text]) => html("span", {}, html("small", {}, name), text)),
      ),
      note && html("p.hint", {}, note),
    );
  }

  history({ events, misses }) {
    const { explorer } = this;
    const { key } = explorer.selection;
    const entry = (change, step, onclick, ...content) =>
      html(
        "div.event",
        {},
        html(`i.sign.${change}`, {}, MARKS[change] ?? ""),
        html("div", {}, html("button.link", { onclick }, step), content),
      );
    const last = explorer.outline.steps.length - 1;
    return section(
      "History",
      null,
      html(
        "div.history",
        {},
        events[0]?.change !== "added" &&
          entry("kept", "In the original", () => explorer.reveal({ key }, [0, 0])),
        events.map((event) =>
          entry(
            event.change,
            `${event.change} by ${event.step}`,
            () => explorer.showRewrite(event.rewrite),
            html("p", {}, sentence(event.reason)),
            event.related.length > 0 &&
              html(
                "div.links",
                {},
                html("span", {}, event.change === "removed" ? "became" : "replaces"),
                event.related.map((link) => this.link(link, spanOfStep(event.rewrite[0] + 1))),
              ),
          ),
        ),
        events.at(-1)?.change !== "removed" &&
          entry("kept", "In the result", () => explorer.reveal({ key }, [last, last])),
        misses.map(([rule, reason]) =>
          html(
            "div.event",
            {},
            html("i.sign.kept", {}, "!"),
            html("div", {}, html("b", {}, `Near miss: ${rule}`), html("p", {}, reason)),
          ),
        ),
      ),
    );
  }

  documentation(operator) {
    const content = html("div");
    const ontoggle = async (event) => {
      this.documentationOpen = event.target.open;
      if (!event.target.open) return;
      const response = await this.explorer.api.request({ kind: "operator", operator });
      fill(content, operatorText(response));
    };
    return html(
      "details.more",
      { open: this.documentationOpen, ontoggle },
      html("summary", {}, icon("right"), `Documentation, opset ${operator[1]}`),
      content,
    );
  }
}
