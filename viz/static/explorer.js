// The explorer: which steps, which place in the graph and which node are on show.
//
// It holds no model. A host answers its questions (`ask(query)` gives a promise), hears of each
// move (`moved(view)`), and may open a node for editing (`edit(key)`).

class Explorer {
  /** `options` switches on `timeline`, `inspector`, `editable` and `pageKeys`, and has a `height`. */
  constructor(host, options) {
    Object.assign(this, { host, options, from: 0, to: 0, place: {}, selection: null });
    this.questions = new Questions(host);
    this.stage = new Stage(this);
    this.search = new Search(this);
    this.toolbar = new Toolbar(this);
    this.timeline = new Timeline(this);
    this.rewrites = new Rewrites(this);
    this.counts = new Counts(this);
    this.inspector = new Inspector(this);
    this.root = html(
      "div.explorer",
      { tabindex: -1, style: `height:${options.height}` },
      options.timeline && html("aside.left", {}, this.timeline.element, this.counts.element),
      html("div.middle", {}, this.toolbar.element, this.stage.element, this.toolbar.caption),
      options.inspector &&
        html("aside.right", {}, options.timeline && this.rewrites.element, this.inspector.element),
      this.counts.dialog,
    );
    for (const type of ["pointerdown", "wheel", "keydown"]) {
      this.root.addEventListener(type, () => this.touch(), { capture: true, passive: true });
    }
    listenToKeys(this);
  }

  /**
   * Takes the host's news. A new `outline` is another trace, which opens at `start`:
   * `{from, to, place, selection}`. `known` holds [query, answer] pairs.
   */
  update({ outline, name, start, known = [], status = null, verdicts = null }) {
    const hasNewVerdicts = !same(verdicts, this.verdicts);
    Object.assign(this, { name, status, verdicts });
    if (outline.serial !== this.outline?.serial) {
      this.outline = outline;
      this.questions.forget();
      for (const [query, answer] of known) this.questions.remember(query, answer);
      this.selection = start.selection ?? null;
      this.span = null;
      const camera = this.touched ? "change" : "target";
      if (this.options.timeline) this.touched = false;
      this.show(start.from, start.to, start.place, camera);
      if (this.search.waiting || this.search.entries.length) this.search.typed();
    } else if (this.options.timeline) {
      if (hasNewVerdicts) this.timeline.render();
      else this.timeline.renderStatus();
    }
  }

  get isStep() {
    return this.to - this.from === 1 || this.to === 0;
  }

  showStep(at) {
    this.show(Math.max(at - 1, 0), at, {}, "change");
  }

  compare(one, other) {
    this.show(Math.min(one, other), Math.max(one, other), {}, "change");
  }

  showRewrite(rewrite) {
    this.show(rewrite[0], rewrite[0] + 1, { rewrite }, "target");
  }

  /** `place` is `{}` for the first change, `{scope, group}`, `{rewrite}` or `{reveal, scope}`. */
  goTo(place) {
    this.show(this.from, this.to, place, "target");
  }

  /** Brings a node into view and selects it, in a `step` or a [from, to] pair if one is given. */
  reveal({ key, scope }, step = null) {
    const [from, to] =
      step === null
        ? [this.from, this.to]
        : Array.isArray(step)
          ? step
          : [Math.max(step - 1, 0), step];
    const inScope = key[0] === "n" || same(scope, this.stage.scene.scope);
    const box = from === this.from && to === this.to && inScope && this.stage.box(key);
    if (box) {
      this.stage.lookAt(box);
      if (box.kind !== "group" && box.kind !== "port")
        this.select({ key, scope: this.stage.scene.scope, pane: "after" });
    } else {
      this.selection = { key, scope, pane: "after" };
      this.show(from, to, { reveal: key, scope: key[0] === "n" ? undefined : scope }, "target");
    }
  }

  select(selection) {
    const box = this.stage.box(selection?.key);
    this.selection = selection ? { ...selection } : null;
    if (box && !box.faces.at(selection.pane === "before" ? 0 : -1))
      this.selection.pane = box.faces[0] ? "before" : "after";
    this.stage.markSelection();
    if (this.options.inspector) this.inspector.load();
    this.report();
  }

  back() {
    const { crumbs } = this.stage.scene;
    const outer = crumbs.at(-2);
    if (this.selection) this.select(null);
    else if (this.place.rewrite) this.goTo({});
    else if (outer) this.goTo({ scope: outer.scope, group: outer.group });
  }

  setMode(mode) {
    this.stage.setMode(mode);
    this.toolbar.render();
  }

  togglePanels() {
    this.root.classList.toggle("bare");
  }

  sceneQuery() {
    const { from, to, place } = this;
    return place.rewrite
      ? { kind: "scene", rewrite: place.rewrite }
      : { kind: "scene", from, to, ...place };
  }

  show(from, to, place, camera) {
    const wasAside = this.place.rewrite;
    Object.assign(this, { from, to, place });
    this.root.setAttribute("aria-busy", "true");
    this.stage.say("Laying out", "busy");
    this.questions.follow("scene", this.sceneQuery(), (scene, isRepeat) => {
      this.root.setAttribute("aria-busy", "false");
      this.stage.say(scene.error ?? "", "error");
      if (scene.error) return;
      if (place.reveal && this.selection?.key === place.reveal) this.selection.host = scene.target;
      this.stage.show(
        scene,
        isRepeat ? "stay" : wasAside && camera === "change" ? "target" : camera,
      );
      this.root.dataset.showing = `${this.outline.steps[from].label}..${this.outline.steps[to].label}`;
      this.toolbar.render();
      this.select(this.selection);
    });
    if (!same(this.span, [from, to])) {
      this.span = [from, to];
      this.rewrites.clear();
      if (this.options.timeline) {
        this.rewrites.load();
        this.counts.load();
        this.timeline.render();
      }
    } else {
      this.rewrites.render();
    }
    this.report();
  }

  /** Tells the host that the visitor has begun to look around, and should not be moved. */
  touch() {
    if (this.touched) return;
    this.touched = true;
    if (this.status?.busy) this.report();
  }

  report() {
    const { from, to, place, selection } = this;
    this.host.moved({ from, to, place, selection, touched: this.touched });
  }

  paneLabels() {
    const { steps } = this.outline;
    if (this.place.rewrite) return ["this rewrite", "this rewrite"];
    if (!this.options.timeline)
      return [this.from, this.to].map((at) => counted(steps[at].nodes, "node"));
    return [this.from, this.to].map((at) => {
      const label = this.isStep
        ? steps[this.to].label
        : steps.findLast((step, n) => step.changed && n <= at).label;
      return `${this.isStep ? "" : "· "}${label} · ${counted(steps[at].nodes, "node")}`;
    });
  }

  summary() {
    return (this.isStep && this.outline.steps[this.to].summary) || "";
  }

  fileName(extension, subject = this.options.timeline && this.outline.steps[this.to].label) {
    return `${[this.name || "graph", subject].filter(Boolean).join("-")}.${extension}`;
  }
}
