// Everything about the selected box: attributes, values, weights, history and documentation.

/** @param {Reply<"operator">} response */
function operatorText({ text, since, parts }) {
  if (!parts) return hint("The ONNX standard has no such operator at this opset.");
  // The standard's text is wrapped by hand. Only its code and its lists keep their lines.
  /** @param {string} paragraph */
  const flowed = (paragraph) =>
    /```|\n\s*[-*] |\n {2}/.test(paragraph)
      ? paragraph.replaceAll("```", "").trim()
      : paragraph.replace(/\s+/g, " ");
  return [
    hint(`As defined since opset ${since}.`),
    text.split(/\n\s*\n/).map((paragraph) => html("p.prose", flowed(paragraph))),
    parts.map(([name, description]) => html("p.prose", html("b", name), " ", description)),
  ];
}

class Inspector {
  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.element = html("div.inspector", { "aria-label": "Inspector", role: "region" });
    this.documentationOpen = false;
  }

  load() {
    const { selection, canvas, api, from, to } = this.explorer;
    this.element.classList.toggle("empty", !selection);
    if (!selection) {
      api.drop("details");
      delete this.element.dataset.key;
      return this.say("Click a node to see its attributes, weights and history.");
    }
    const box = canvas.box(selection.key);
    const moments = canvas.scene?.moments ?? [from, to].map(afterSteps);
    const side = selection.pane === "before" ? 0 : 1;
    const { key } = selection;
    const scope = key[0] === "n" ? undefined : selection.scope;
    /** @type {(at: Moment) => Query<"details">} */
    const query = (at) => ({ kind: "details", key, at, scope });
    const otherSide = box?.change === "changed" && api.request(query(moments[1 - side]));
    if (box && this.element.dataset.key !== box.key) {
      const face = box.faces.at(-side) ?? box.faces.find(Boolean);
      delete this.element.dataset.key;
      const known = { title: box.op || box.kind, name: box.name, family: face.family };
      fill(this.element, this.heading(known, box));
    }
    api.follow(query(moments[side]), async (details) => {
      const other = await otherSide;
      if (this.explorer.selection === selection) this.render(details, other, box, side);
    });
  }

  /** @param {string} text */
  say(text) {
    fill(this.element, section("Inspector", null, hint(text)));
  }

  /** @param {Reply<"details">} details @param {Details} other
   * @param {Box} box @param {number} side */
  render(details, other, box, side) {
    const { explorer } = this;
    if (details.error) return this.say(details.error);
    const { inputs = [], outputs = [], metadata = [], unlisted, provisional } = details;
    const attributes = details.attributes?.map((one) => this.attribute(one, other, side));
    const sources = inputs.map((value) => this.value(value, "from", provisional));
    const results = outputs.map((value) => this.value(value, "to", provisional));
    const bodies = details.bodies?.map((scope) => {
      const [, name] = scope.at(-1);
      const onclick = () => explorer.goTo({ scope, group: "" });
      const label = `Open ${name === "()" ? "function" : name}`;
      return html("button.small", { onclick }, label, icon("right"));
    });
    if (this.element.dataset.key !== explorer.selection.key) this.element.scrollTop = 0;
    this.element.dataset.key = explorer.selection.key;
    fill(
      this.element,
      this.heading(details, box),
      details.doc && html("p.prose", details.doc),
      bodies?.length > 0 && html("div.bodies", bodies),
      attributes?.length > 0 && section("Attributes", null, html("dl.pairs", attributes)),
      sources.length > 0 && section("Inputs", null, sources),
      results.length > 0 && section("Outputs", null, results),
      unlisted > 0 && hint(`And ${counted(unlisted, "more value")}.`),
      details.events && explorer.end > 0 && this.history(details),
      details.operator && this.documentation(details.operator),
      metadata.length > 0 &&
        html(
          "details.more",
          html("summary", icon("right"), "Metadata"),
          metadata.map(([name, text]) => html("p.prose", html("b", name), "\n", text)),
        ),
    );
  }

  /** @param {Details} details @param {Box} box */
  heading({ title, name, family, editable }, box) {
    const { explorer } = this;
    const { selection, host } = explorer;
    const change = box?.change !== "kept" && box?.change;
    return html(
      "div.heading",
      { style: familyStyle(explorer.outline.families, family) },
      html(
        "div",
        html("i.swatch"),
        html("h2", title),
        change && html(`span.chip.${change}`, `${MARKS[change]} ${change}`),
        html(
          "div.actions",
          explorer.options.editable &&
            editable &&
            html("button.small", { onclick: () => host.edit(selection.key) }, icon("edit"), "Edit"),
          iconButton("close", "Deselect (Esc)", () => explorer.select(null)),
        ),
      ),
      html("p.name", breakable(name)),
    );
  }

  /** @param {Attribute} attribute @param {Details} other @param {number} side */
  attribute({ name, text, set, default: standard }, other, side) {
    const otherText =
      other?.attributes && (other.attributes.find((one) => one.name === name)?.text ?? "not set");
    const differs = otherText && otherText !== text;
    let note = standard && `default ${standard}`;
    if (!set || standard === text) note = "default";
    if (differs) note = `${side ? "was" : "becomes"} ${otherText}`;
    return html(
      set ? "div" : "div.unset",
      html("dt", name),
      html("dd", text, note && html(differs ? "small.differs" : "small", note)),
    );
  }

  /** @param {Value} value @param {string} direction @param {boolean} isInferring */
  value({ role, name, type, values, statistics, problem, links, more }, direction, isInferring) {
    const shownType = name ? type || (isInferring ? "inferring…" : "unknown type") : "omitted";
    const line = html("div.line", role && html("b", role), html("span.type", shownType));
    if (!name) return html("div.value.unset", line);
    return html(
      "div.value",
      line,
      html("div.name.tail", { title: name }, html("bdi", name)),
      values && html("code", values),
      problem && html("p.problem", problem),
      statistics && this.statistics(statistics),
      this.links(direction, links, more),
    );
  }

  /** @param {string} label @param {Link[]} links @param {number} more @param {Span} [span] */
  links(label, links, more, span) {
    const buttons = links.map(({ key, scope, op, name }) => {
      const onclick = () => this.explorer.reveal({ key, scope }, span);
      return html("button.link", { title: name, onclick }, op);
    });
    const rest = more > 0 && `and ${number(more)} more`;
    return links.length > 0 && html("div.links", html("span", label), buttons, rest);
  }

  /** @param {Statistics} statistics */
  statistics({ figures = [], histogram, note }) {
    const most = Math.sqrt(Math.max(...(histogram ?? [1])));
    const bars = histogram?.map((count) => {
      const style = `height:${(100 * Math.sqrt(count)) / most}%`;
      return html("i", { style, title: counted(count, "value") });
    });
    const label = "Histogram, on a square-root scale";
    const texts = figures.map(([name, text]) => html("span", html("small", name), text));
    return html(
      "div.statistics",
      bars && html("div.histogram", { role: "img", "aria-label": label }, bars),
      html("div.figures", texts),
      note && hint(note),
    );
  }

  /** @param {Details} details */
  history({ events, misses }) {
    const { explorer } = this;
    const { key } = explorer.selection;
    /** @type {(change: Change, sign: string, ...content: Child[]) => Child} */
    const entry = (change, sign, ...content) =>
      html("div.event", html(`i.sign.${change}`, sign), html("div", content));
    /** @type {(label: string, at: number) => Child} */
    const kept = (label, at) => {
      const onclick = () => explorer.reveal({ key }, [at, at]);
      return entry("kept", "", html("button.link", { onclick }, label));
    };
    const changes = events.map(({ change, step, rewrite, reason, related }) => {
      const onclick = () => explorer.showRewrite(rewrite);
      const button = html("button.link", { onclick }, `${change} by ${step}`);
      const verb = change === "removed" ? "became" : "replaces";
      const links = this.links(verb, related, 0, spanOfStep(rewrite[0] + 1));
      return entry(change, MARKS[change], button, html("p", sentence(reason)), links);
    });
    const history = html(
      "div.history",
      events[0]?.change !== "added" && kept("In the original", 0),
      changes,
      events.at(-1)?.change !== "removed" && kept("In the result", explorer.end),
      misses.map(([rule, why]) =>
        entry("kept", "!", html("b", `Near miss: ${rule}`), html("p", why)),
      ),
    );
    return section("History", null, history);
  }

  /** @param {Operator} operator */
  documentation(operator) {
    const content = html("div");
    /** @param {ToggleEvent} event */
    const ontoggle = async (event) => {
      this.documentationOpen = event.newState === "open";
      if (!this.documentationOpen) return;
      const response = await this.explorer.api.request({ kind: "operator", operator });
      fill(content, operatorText(response));
    };
    return html(
      "details.more",
      { open: this.documentationOpen, ontoggle },
      html("summary", icon("right"), `Documentation, opset ${operator[1]}`),
      content,
    );
  }
}
