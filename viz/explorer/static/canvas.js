// The canvas: one or two panes over one scene, the selection in them, and where the camera goes.

const MODES = { "side-by-side": "Side by side", overlay: "Overlay", animate: "Animate" };
const ANIMATION_PAUSE = 1500;

class Canvas {
  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.mode = explorer.options.overlay ? "overlay" : "side-by-side";
    this.viewport = new Viewport(() => this.applyViewport());
    this.minimap = new Minimap(this.viewport);
    this.panes = html("div.panes");
    this.notice = html("div.notice", { role: "status" });
    /** @type {Drawing[]} */
    this.drawings = [];
    const rail = html(
      "div.rail",
      this.minimap.element,
      iconButton("plus", "Zoom in (+)", () => this.viewport.zoomBy(ZOOM_STEP)),
      iconButton("minus", "Zoom out (−)", () => this.viewport.zoomBy(1 / ZOOM_STEP)),
      iconButton("fit", "Fit (F)", () => this.fit()),
    );
    this.element = html("div.canvas", this.panes, this.notice, rail);
    // On what outlives a redraw, so that a drag or a click that is under way does too.
    this.viewport.listen(this.panes, (target) => this.clicked(target));
    new ResizeObserver(() => {
      // A caption may come after the scene, and take room that the opening view counted on.
      if (this.scene && !this.viewport.steered) this.awaitsSize = true;
      this.measure();
    }).observe(this.panes);
  }

  get isDiff() {
    const { boxes, edges } = this.scene;
    if ([...boxes, ...edges].some((part) => part.change !== "kept")) return true;
    if (boxes.some(({ heats }) => heats[0]?.text !== heats.at(-1)?.text)) return true;
    const nodes = boxes.filter((box) => box.kind === "node");
    return nodes.some(({ faces }) => !same(faces[0]?.rows, faces.at(-1)?.rows));
  }

  /** @param {string} key */
  box(key) {
    return this.boxes?.get(key);
  }

  /** A view that the visitor steered is kept if `camera` is "stay", or is "change" and shows one.
   * @param {Scene} scene @param {Camera} camera */
  show(scene, camera) {
    const anchor = camera !== "target" && this.scene && this.anchorIn(scene);
    this.scene = scene;
    this.boxes = boxesByKey(scene);
    this.draw();
    if (anchor)
      this.viewport.panBy(anchor[0] * this.viewport.scale, anchor[1] * this.viewport.scale);
    const { isDiff } = this;
    const fits = this.viewport.fitting(scene)[2] >= LEGIBLE_SCALE;
    const wanted = this.explorer.place.reveal
      ? scene.boxes.filter((box) => box.key === scene.target)
      : scene.boxes.filter((box) => (box.change !== "kept" && box.kind !== "group") || !isDiff);
    const hasWanted = wanted.some((box) => this.viewport.shows(box));
    const suits = camera === "stay" || (!fits && this.viewport.scale > 0.5 && hasWanted);
    const stays = this.viewport.steered && suits;
    if (!anchor || !stays) this.open();
  }

  /** How far the view must shift for the box nearest to its middle to hold still in `scene`.
   * @param {Scene} scene */
  anchorIn(scene) {
    const { x, y, scale, width, height } = this.viewport;
    /** @param {Box} box */
    const away = (box) => Math.hypot(x + box.x * scale - width / 2, y + box.y * scale - height / 2);
    const coming = boxesByKey(scene);
    const [old] = this.scene.boxes
      .filter((box) => coming.has(box.key))
      .sort((a, b) => away(a) - away(b));
    if (!old || away(old) > width + height) return null;
    const box = coming.get(old.key);
    return [old.x - box.x + (old.width - box.width) / 2, old.y - box.y];
  }

  /** All of the scene if that is legible, and else the target with the changes close to it. */
  open() {
    const { viewport, scene } = this;
    this.awaitsSize = !viewport.width;
    viewport.steered = false;
    const fitted = viewport.fitting(scene);
    const target = this.box(scene.target);
    if (fitted[2] >= LEGIBLE_SCALE * 0.85 || !target) return viewport.set(...fitted);
    const nearby = scene.boxes.filter((box) => Math.abs(box.y - target.y) < viewport.height);
    const { width } = boundsOf(nearby.flatMap(corners));
    const scale = clamp((viewport.width - 2 * MARGIN) / width, LEGIBLE_SCALE, 1);
    viewport.set(...viewport.around(scene, this.areaAround(target, scale), scale));
  }

  /** The bounds of `target` and, unless it is selected, of the nearest changes that fit in view.
   * @param {Box} target @param {number} scale */
  areaAround(target, scale) {
    const { viewport, scene, explorer } = this;
    /** @param {Box} box */
    const away = (box) => Math.hypot(box.x - target.x, box.y - target.y);
    const top = target.y * scale < 3 * HEADROOM ? 0 : target.y;
    let area = boundsOf([...corners(target), [target.x, top]]);
    if (explorer.selection?.key === target.key) return area;
    const changes = scene.boxes.filter((box) => box.change !== "kept");
    for (const box of changes.sort((a, b) => away(a) - away(b))) {
      const grown = boundsOf([area, box].flatMap(corners));
      const fitsAcross = grown.width * scale < viewport.width - MARGIN;
      if (fitsAcross && grown.height * scale < viewport.height - 3 * HEADROOM) area = grown;
    }
    return area;
  }

  fit() {
    if (this.scene) this.viewport.glide(...this.viewport.fitting(this.scene));
  }

  /** @param {Box} box */
  lookAt(box) {
    const { viewport } = this;
    if (viewport.shows(box) && viewport.scale >= LEGIBLE_SCALE * 0.85) return;
    const scale = Math.max(viewport.scale, LEGIBLE_SCALE);
    viewport.glide(...viewport.around(this.scene, box, scale));
  }

  draw() {
    clearInterval(this.animation);
    const [before, after] = this.explorer.paneLabels();
    const mode = this.isDiff ? this.mode : "alone";
    const isOriginal = same(this.scene.moments[1], [0, 0]);
    this.drawings = [];
    this.panes.dataset.mode = mode;
    if (mode === "alone") fill(this.panes, this.drawPane(isOriginal ? "before" : "after", -1, ""));
    else if (mode === "overlay") fill(this.panes, this.drawPane("after", null, "Before and after"));
    else {
      const left = this.drawPane("before", 0, "Before", before);
      fill(this.panes, left, this.drawPane("after", -1, "After", after));
    }
    if (mode === "animate") {
      const flip = () => this.panes.classList.toggle("later");
      this.panes.classList.remove("later");
      this.animation = setInterval(flip, ANIMATION_PAUSE);
    }
    this.measure();
    this.markSelection();
  }

  /** @param {string} name @param {Side} side @param {string} title */
  drawPane(name, side, title, detail = "") {
    const drawing = new Drawing(this.scene, side, this.explorer.outline.families);
    const label = `Graph ${title}`.trim();
    const picture = svg("svg.picture", { role: "img", "aria-label": label }, drawing.element);
    this.drawings.push(drawing);
    const heading = html("div.pane-label", html("b", title), detail && html("span", detail));
    return html("div.pane", { "data-pane": name }, picture, title && heading);
  }

  /** @param {Element} target */
  clicked(target) {
    const { explorer, scene } = this;
    const pane = target.closest("[data-pane]")?.dataset.pane;
    if (!pane) return;
    const box = this.box(target.closest("[data-key]")?.dataset.key);
    const body = box && target.closest("[data-body]")?.dataset.body;
    const instance = target.closest("[data-instance]")?.dataset.instance;
    const { scope } = scene;
    if (target.dataset.leadsTo) explorer.reveal({ key: target.dataset.leadsTo, scope });
    else if (box?.leads_to) explorer.reveal(box.leads_to);
    else if (body)
      explorer.goTo({ scope: [...scope, [Number(box.key.slice(1)), body]], group: "" });
    else if (instance) explorer.goTo({ scope, group: instance });
    else if (box?.kind === "group") explorer.goTo({ scope, group: box.key });
    else explorer.select(box && { key: box.key, scope, pane });
  }

  markSelection() {
    const key = this.explorer.selection?.key;
    const drawn = this.box(key) ? key : key && this.explorer.selection.host;
    for (const element of this.panes.querySelectorAll("[data-key], .edge")) {
      const { key: own, tail, head } = element.dataset;
      element.classList.toggle("selected", Boolean(drawn) && [own, tail, head].includes(drawn));
    }
  }

  measure() {
    const pane = this.panes.firstElementChild;
    if (!pane?.clientWidth) return;
    const { clientWidth, clientHeight } = pane;
    this.minimap.show(this.scene);
    this.viewport.resize(clientWidth, clientHeight);
    if (this.awaitsSize) this.open();
  }

  applyViewport() {
    const { x, y, scale } = this.viewport;
    for (const { element } of this.drawings)
      element.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.panes.classList.toggle("far", scale < 0.3);
    this.minimap.update();
    // The camera may move several times before it rests, and only its last place counts.
    queueMicrotask(() => this.completeInView());
  }

  completeInView() {
    const isNear = this.viewport.isNear.bind(this.viewport);
    if (this.drawings.filter((drawing) => drawing.complete(isNear)).length) this.markSelection();
  }

  /** A message over the canvas; none for "".
   * @param {string} text */
  say(text, kind = "") {
    this.notice.dataset.kind = kind;
    fill(this.notice, kind === "busy" && html("span.spinner"), text);
  }
}
