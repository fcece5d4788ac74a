// The explorer's state: the steps, the place in the graph and the selection. It holds no model.

/** The snapshots before and after the step that leads to snapshot `at`.
 * @param {number} at @returns {[number, number]} */
const spanOfStep = (at) => [Math.max(at - 1, 0), at];
/** @type {(steps: number) => Moment} */
const afterSteps = (steps) => [steps, 0];

const LOW_WINDOW = 720;

class Explorer {
  from = 0;
  to = 0;
  /** @type {Style} */ style = {};
  /** @type {Place} */ place = {};
  /** @type {Selected | null} */ selection = null;

  /** @param {Host} host @param {Options} options */
  constructor(host, options) {
    this.host = host;
    this.options = options;
    this.api = new Api(host);
    this.canvas = new Canvas(this);
    this.search = new Search(this);
    this.toolbar = new Toolbar(this);
    this.timeline = new Timeline(this);
    this.rewrites = new Rewrites(this);
    this.counts = new Counts(this);
    this.inspector = new Inspector(this);
    this.root = html(
      "div.explorer",
      { tabindex: -1, style: `height:${options.height}` },
      options.timeline && html("aside.left", this.timeline.element, this.counts.element),
      html("div.middle", this.toolbar.element, this.canvas.element, this.toolbar.caption),
      options.inspector &&
        html("aside.right", options.timeline && this.rewrites.element, this.inspector.element),
      this.counts.dialog,
    );
    listenToKeys(this);
    if (options.timeline && options.inspector)
      new ResizeObserver(() => this.placeCounts()).observe(this.root);
  }

  /** In a low window the steps need all of the left, so the op counts go below the rewrites. */
  placeCounts() {
    const column = this.root.clientHeight < LOW_WINDOW ? "aside.right" : "aside.left";
    const { element } = this.counts;
    if (this.root.clientHeight && !element.closest(column))
      this.root.querySelector(column).append(element);
  }

  /** A new `outline` is another trace, which opens at `start`.
   * @param {Update} update */
  update({ outline, follows, name, start, known = [], status = null, verdicts = null }) {
    this.name = name;
    this.status = status;
    this.verdicts = verdicts;
    if (outline.serial === this.outline?.serial) {
      if (this.options.timeline) this.timeline.renderNews();
      return;
    }
    // The server cannot know this: the visitor's last click may still be on its way there.
    const stays = this.outline && follows === this.outline.serial && this.isInUse;
    if (!this.outline) {
      this.style = start.style ?? {};
      this.canvas.mode = start.mode ?? this.canvas.mode;
    }
    this.outline = outline;
    if (!outline.qdq) this.style.qdqNodes = undefined;
    this.span = null;
    this.api.forget();
    for (const [query, response] of known) this.api.remember(query, response);
    if (stays) {
      this.show(0, 0, this.place, this.isLayingOut ? "target" : "stay");
    } else {
      this.opening = [start.place, start.selection?.key];
      this.selection = start.selection ?? null;
      this.show(start.from, start.to, start.place, "change");
    }
    if (this.search.isOpen) this.search.load();
  }

  /** Whether the visitor is searching, or has selected or opened something since it opened. */
  get isInUse() {
    return this.search.isOpen || !same([this.place, this.selection?.key], this.opening);
  }

  get isLayingOut() {
    return this.root.getAttribute("aria-busy") === "true";
  }

  /** The last snapshot. */
  get end() {
    return this.outline.steps.length - 1;
  }

  get isStep() {
    return this.to - this.from === 1 || this.to === 0;
  }

  /** @param {number} at */
  showStep(at) {
    this.show(...spanOfStep(at), {}, "change");
  }

  /** @param {number} one @param {number} other */
  compare(one, other) {
    this.show(Math.min(one, other), Math.max(one, other), {}, "change");
  }

  /** @param {RewriteId} rewrite */
  showRewrite(rewrite) {
    this.show(rewrite[0], rewrite[0] + 1, { rewrite }, "target");
  }

  /** @param {Place} place */
  goTo(place) {
    this.show(this.from, this.to, place, "target");
  }

  /** Brings a node into view and selects it, in the steps on show or else from `from` to `to`.
   * @param {Address} address @param {Span} [span] */
  reveal({ key, scope }, [from, to] = [this.from, this.to]) {
    const isHere = from === this.from && to === this.to && !this.isLayingOut;
    const inScope = key[0] === "n" || same(scope, this.canvas.scene?.scope);
    const box = isHere && inScope && this.canvas.box(key);
    if (box) {
      this.canvas.lookAt(box);
      if (box.kind !== "group" && box.kind !== "port")
        this.select({ key, scope: this.canvas.scene.scope, pane: "after" });
    } else {
      this.selection = { key, scope, pane: "after" };
      this.show(from, to, { reveal: key, scope: key[0] === "n" ? undefined : scope }, "target");
    }
  }

  /** @param {Selected | null} selection */
  select(selection) {
    const box = this.canvas.box(selection?.key);
    this.selection = selection ? { ...selection } : null;
    if (box && !box.faces.at(selection.pane === "before" ? 0 : -1))
      this.selection.pane = box.faces[0] ? "before" : "after";
    this.canvas.markSelection();
    if (this.options.inspector) this.inspector.load();
    this.report();
  }

  back() {
    const outer = this.canvas.scene.crumbs.at(-2);
    if (this.selection) this.select(null);
    else if (this.place.rewrite) this.goTo({});
    else if (outer) this.goTo({ scope: outer.scope, group: outer.group });
  }

  /** @param {string} mode */
  setMode(mode) {
    this.canvas.mode = mode;
    this.canvas.draw();
    this.toolbar.render();
    this.report();
  }

  /** By one of `outline.colours`, or without one by operator family.
   * @param {string} [colour] */
  setColour(colour) {
    this.style = { ...this.style, colour };
    this.show(this.from, this.to, this.place, "stay");
  }

  nextColour() {
    const { colours } = this.outline;
    if (colours.length) this.setColour(colours[colours.indexOf(this.style.colour) + 1]);
  }

  /** Between Q/DQ pairs as marks, and as the nodes that they are. */
  toggleQdq() {
    if (!this.outline.qdq) return;
    this.style = { ...this.style, qdqNodes: this.style.qdqNodes ? undefined : true };
    this.show(this.from, this.to, this.place, "stay");
  }

  togglePanels() {
    this.root.classList.toggle("bare");
  }

  /** @returns {Query<"scene">} */
  sceneQuery() {
    const { from, to, place, style } = this;
    return place.rewrite
      ? { kind: "scene", rewrite: place.rewrite, ...style }
      : { kind: "scene", from, to, ...place, ...style };
  }

  /** @param {number} from @param {number} to @param {Place} place @param {Camera} camera */
  show(from, to, place, camera) {
    // One rewrite has a layout of its own, so a view that was steered there means nothing here.
    if (this.place.rewrite && camera === "change") camera = "target";
    Object.assign(this, { from, to, place });
    this.root.setAttribute("aria-busy", "true");
    this.canvas.say("Laying out", "busy");
    this.api.follow(this.sceneQuery(), (scene, isRepeat) => {
      this.root.setAttribute("aria-busy", "false");
      if (scene.measuring) this.canvas.say(`Measuring ${this.style.colour}`, "busy");
      else this.canvas.say(scene.error ?? scene.uncoloured ?? "", "error");
      this.canvas.element.classList.toggle("failed", Boolean(scene.error));
      if (scene.error) return;
      if (place.reveal && this.selection?.key === place.reveal) this.selection.host = scene.host;
      this.canvas.show(scene, isRepeat ? "stay" : camera);
      this.root.dataset.showing = `${this.outline.steps[from].label}..${this.outline.steps[to].label}`;
      this.root.dataset.provisional = String(scene.provisional);
      if (!isRepeat) this.toolbar.render();
      else if (scene.legend) this.toolbar.renderCaption();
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

  report() {
    const { from, to, selection } = this;
    let { place } = this;
    // With the node that led here deselected, only the scene can tell where that is.
    if (place.reveal && !selection && this.canvas.scene) {
      const { scope, group } = this.canvas.scene.crumbs.at(-1);
      place = { scope, group };
    }
    this.host.moved({ from, to, place, selection, mode: this.canvas.mode, style: this.style });
  }

  /** What follows "Before" and "After" above the panes. */
  paneLabels() {
    if (this.place.rewrite) return ["this rewrite", "this rewrite"];
    const { steps } = this.outline;
    return [this.from, this.to].map((at) => {
      const nodes = counted(steps[at].nodes, "node");
      if (!this.options.timeline) return nodes;
      if (this.isStep) return `${steps[this.to].label} · ${nodes}`;
      const label = at === this.end ? "result" : steps[lastChange(steps, at)].label;
      return `· ${label} · ${nodes}`;
    });
  }

  /** What is on show, in the words of a link: a step that changed nothing names no model. */
  get subject() {
    const { from, to, end, outline } = this;
    /** @param {number} at */
    const model = (at) =>
      at === end && at ? "result" : outline.steps[lastChange(outline.steps, at)].label;
    if (from === to) return model(to);
    if (this.isStep) return outline.steps[to].label;
    return from === 0 && to === end ? "all-passes" : `${model(from)}-to-${model(to)}`;
  }

  /** @param {string} extension @param {string} [detail] */
  fileName(extension, subject = this.options.timeline && this.subject, detail = "") {
    return `${[this.name || "graph", subject, detail].filter(Boolean).join("-")}.${extension}`;
  }
}
