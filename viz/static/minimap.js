// The whole scene in a corner, with the changes marked. It hides while everything is in view.

const MINIMAP = { width: 64, height: 210 };

class Minimap {
  constructor(viewport) {
    this.viewport = viewport;
    this.window = svg("rect.window", { rx: 2 });
    this.element = svg("svg.minimap", {
      width: MINIMAP.width,
      height: MINIMAP.height,
      "aria-label": "Minimap",
    });
    const jump = (event) => {
      if (!event.buttons) return;
      this.element.setPointerCapture(event.pointerId);
      viewport.steered = true;
      const { left, top } = this.element.getBoundingClientRect();
      const x = (event.clientX - left - this.left) / this.scaleX;
      const y = (event.clientY - top - this.top) / this.scaleY;
      viewport.set(
        viewport.width / 2 - x * viewport.scale,
        viewport.height / 2 - y * viewport.scale,
      );
    };
    this.element.addEventListener("pointerdown", jump);
    this.element.addEventListener("pointermove", jump);
  }

  show(scene) {
    this.scene = scene;
    // Graphs are far taller than wide, so the width may be stretched.
    const [across, down] = [
      (MINIMAP.width - 12) / Math.max(scene.width, 1),
      (MINIMAP.height - 12) / Math.max(scene.height, 1),
    ];
    this.scaleY = Math.min(down, across * 1.5);
    this.scaleX = Math.min(across, this.scaleY * 6);
    this.height = Math.max(scene.height * this.scaleY + 12, 36);
    this.element.setAttribute("height", this.height);
    [this.left, this.top] = [
      (MINIMAP.width - scene.width * this.scaleX) / 2,
      (this.height - scene.height * this.scaleY) / 2,
    ];
    const kind = (box) => (box.heat > scene.seconds / 100 ? "hot" : box.change);
    const markedLast = scene.boxes.toSorted((a, b) => (kind(a) !== "kept") - (kind(b) !== "kept"));
    fill(
      this.element,
      markedLast.map((box) =>
        svg(`rect.${kind(box)}`, {
          x: this.left + box.x * this.scaleX,
          y: this.top + box.y * this.scaleY,
          width: Math.max(box.width * this.scaleX, 2),
          height: Math.max(box.height * this.scaleY, kind(box) === "kept" ? 0.8 : 1.6),
          rx: 1,
        }),
      ),
      this.window,
    );
  }

  update() {
    if (!this.scene) return;
    const { x, y, scale, width, height } = this.viewport;
    const whole = { x: 0, y: 0, width: this.scene.width, height: this.scene.height };
    this.element.classList.toggle("idle", this.viewport.shows(whole));
    const across = (at) =>
      clamp(this.left + ((at - x) / scale) * this.scaleX, 1, MINIMAP.width - 3);
    const down = (at) => clamp(this.top + ((at - y) / scale) * this.scaleY, 1, this.height - 3);
    build(
      this.window,
      {
        x: across(0),
        y: down(0),
        width: Math.max(across(width) - across(0), 2),
        height: Math.max(down(height) - down(0), 2),
      },
      [],
    );
  }
}
