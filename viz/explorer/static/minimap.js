// The whole scene in the rail beside the panes, with the changes marked.

const MINIMAP_PADDING = 5;

class Minimap {
  /** @param {Viewport} viewport */
  constructor(viewport) {
    this.viewport = viewport;
    this.window = svg("rect.window", { rx: 2 });
    this.element = svg("svg.minimap", { "aria-label": "Minimap" });
    /** @param {PointerEvent} event */
    const jump = (event) => {
      if (!event.buttons || !this.scene) return;
      this.element.setPointerCapture(event.pointerId);
      viewport.steered = true;
      const { left, top } = this.element.getBoundingClientRect();
      const x = (event.clientX - left - this.left) / this.scaleX;
      const y = (event.clientY - top - MINIMAP_PADDING) / this.scaleY;
      const { width, height, scale } = viewport;
      viewport.set(width / 2 - x * scale, height / 2 - y * scale);
    };
    this.element.addEventListener("pointerdown", jump);
    this.element.addEventListener("pointermove", jump);
  }

  /** @param {Scene} scene */
  show(scene) {
    const { width, height } = this.element.getBoundingClientRect();
    this.scene = scene;
    this.width = width;
    const across = (width - 2 * MINIMAP_PADDING) / Math.max(scene.width, 1);
    const down = (height - 2 * MINIMAP_PADDING) / Math.max(scene.height, 1);
    // The rail is narrow and so are most graphs, so either way may be stretched a little.
    this.scaleY = Math.min(down, across * 3, 0.25);
    this.scaleX = Math.min(across, this.scaleY * 6, 0.25);
    this.left = (width - scene.width * this.scaleX) / 2;
    /** @param {Box} box */
    const kind = (box) => (box.heats.some((heat) => heat && !heat.slight) ? "hot" : box.change);
    const rectangles = scene.boxes.map((box) =>
      svg(`rect.${kind(box)}`, {
        x: this.left + box.x * this.scaleX,
        y: MINIMAP_PADDING + box.y * this.scaleY,
        width: Math.max(box.width * this.scaleX, 2),
        height: Math.max(box.height * this.scaleY, kind(box) === "kept" ? 0.8 : 1.6),
        rx: 1,
      }),
    );
    const marked = rectangles.filter((rectangle) => !rectangle.matches(".kept"));
    fill(this.element, rectangles);
    this.element.append(...marked, this.window); // Moved on top of the others.
  }

  update() {
    if (!this.scene) return;
    const { x, y, scale, width, height } = this.viewport;
    const bottom = this.scene.height * this.scaleY + 2 * MINIMAP_PADDING - 1;
    /** @param {number} at */
    const across = (at) => clamp(this.left + ((at - x) / scale) * this.scaleX, 1, this.width - 1);
    /** @param {number} at */
    const down = (at) => clamp(MINIMAP_PADDING + ((at - y) / scale) * this.scaleY, 1, bottom);
    setAttributes(this.window, {
      x: across(0),
      y: down(0),
      width: Math.max(across(width) - across(0), 2),
      height: Math.max(down(height) - down(0), 2),
    });
  }
}
