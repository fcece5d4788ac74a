// Pan and zoom. One viewport drives every pane, which is what links them.

const LEGIBLE_SCALE = 0.8;
const ZOOM_STEP = 1.3;
const [MARGIN, SIDE_MARGIN, LEAST_MARGIN] = [22, 16, 9];
const NEAR = 40;
const CLICK_SLACK = 4;
const LABEL_HEIGHT = 25;
const HEADROOM = LABEL_HEIGHT + 15;

/** @type {(bounds: Bounds) => Point[]} */
const corners = ({ x, y, width, height }) => [
  [x, y],
  [x + width, y + height],
];

/** @param {Point[]} points */
function boundsOf(points) {
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  return { x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y };
}

class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  width = 0;
  height = 0;
  /** Whether the visitor has moved the view since it opened. */
  steered = false;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Keeps the middle of the view in the middle.
   * @param {number} width @param {number} height */
  resize(width, height) {
    const [dx, dy] = [(width - this.width) / 2, (height - this.height) / 2];
    Object.assign(this, { width, height });
    this.panBy(dx, dy);
  }

  /** @param {number} x @param {number} y */
  set(x, y, scale = this.scale) {
    cancelAnimationFrame(this.animation);
    Object.assign(this, { x, y, scale });
    this.onChange();
  }

  /** @param {number} dx @param {number} dy */
  panBy(dx, dy) {
    this.set(this.x + dx, this.y + dy);
  }

  /** @param {number} factor */
  zoomBy(factor, px = this.width / 2, py = this.height / 2) {
    const scale = clamp(this.scale * factor, Math.min(0.03, this.scale), 4);
    const ratio = scale / this.scale;
    this.steered = true;
    this.set(px - (px - this.x) * ratio, py - (py - this.y) * ratio, scale);
  }

  /** @param {number} dy */
  scrollBy(dy) {
    this.steered = true;
    this.panBy(0, -dy);
  }

  /** @param {number} x @param {number} y @param {number} scale */
  glide(x, y, scale) {
    this.steered = true;
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) return this.set(x, y, scale);
    const from = [this.x, this.y, this.scale];
    const started = performance.now();
    const frame = () => {
      const t = Math.min((performance.now() - started) / 220, 1);
      const now = [x, y, scale].map((to, at) => from[at] + (to - from[at]) * (1 - (1 - t) ** 3));
      this.set(now[0], now[1], now[2]);
      if (t < 1) this.animation = requestAnimationFrame(frame);
    };
    frame();
  }

  /** The margins give way before the text gets smaller than it was drawn.
   * @param {Scene} scene @returns {Transform} */
  fitting({ width, height }) {
    const room = this.height - LABEL_HEIGHT;
    /** @param {number} margin */
    const within = (margin) =>
      Math.min(
        (this.width - 2 * Math.max(margin, SIDE_MARGIN)) / width,
        (room - 2 * margin) / height,
      );
    const scale = clamp(Math.max(within(MARGIN), Math.min(within(LEAST_MARGIN), 1)), 0.002, 1.25);
    return [(this.width - width * scale) / 2, LABEL_HEIGHT + (room - height * scale) / 2, scale];
  }

  /** A view around the middle of `area`, with no more empty margin than need be.
   * @param {Scene} scene @param {Bounds} area @param {number} scale @returns {Transform} */
  around(scene, area, scale) {
    const [x, y] = [area.x + area.width / 2, area.y + area.height / 2];
    /** @type {(view: number, start: number, end: number, at: number, before: number) => number} */
    const place = (view, start, end, at, before) => {
      const [least, most] = [view - MARGIN - end * scale, before - start * scale];
      return least > most ? (least + most) / 2 : clamp(view / 2 - at * scale, least, most);
    };
    const top = place(this.height, 0, scene.height, y, HEADROOM);
    // A tall graph wanders from side to side, so only the rows in view count for the width.
    const rows = scene.boxes.filter(
      (box) => top + (box.y + box.height) * scale > 0 && top + box.y * scale < this.height,
    );
    const left = Math.min(x, ...rows.map((box) => box.x));
    const right = Math.max(x, ...rows.map((box) => box.x + box.width));
    return [place(this.width, left, right, x, MARGIN), top, scale];
  }

  /** @param {Bounds} box */
  shows(box) {
    const [left, top] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
    const [right, bottom] = [left + box.width * this.scale, top + box.height * this.scale];
    return left >= 0 && top >= LABEL_HEIGHT && right <= this.width && bottom <= this.height;
  }

  /** Whether any of the box is in view, or just outside it.
   * @param {Bounds} box */
  isNear(box) {
    const [left, top] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
    const [right, bottom] = [left + box.width * this.scale, top + box.height * this.scale];
    return right > -NEAR && bottom > -NEAR && left < this.width + NEAR && top < this.height + NEAR;
  }

  /** Wheel, drag and pinch on `element`, which holds the panes side by side.
   * A press that does not move calls `onClick(target)`.
   * @param {HTMLElement} element @param {(target: Element) => void} onClick */
  listen(element, onClick) {
    /** @type {Map<number, Point>} */
    const pointers = new Map();
    /** @type {EventTarget | null} */
    let pressed = null;
    let travelled = 0;
    /** @type {(x: number, y: number) => Point} */
    const inPane = (x, y) => {
      const { left, top } = element.getBoundingClientRect();
      return [(x - left) % (this.width || 1), y - top];
    };
    /** @param {WheelEvent} event */
    const wheel = (event) => {
      event.preventDefault();
      this.steered = true;
      const [dx, dy] = [event.deltaX, event.deltaY].map((d) => d * (event.deltaMode ? 32 : 1));
      if (event.shiftKey) return this.panBy(0, -(dy || dx));
      if (Math.abs(dx) > Math.abs(dy)) return this.panBy(-dx, 0);
      const rate = event.ctrlKey ? 0.01 : 0.0018; // A touchpad's pinch comes with Ctrl.
      this.zoomBy(Math.exp(-clamp(dy * rate, -0.5, 0.5)), ...inPane(event.clientX, event.clientY));
    };
    element.addEventListener("pointerdown", (event) => {
      if (event.button > 1) return;
      pointers.set(event.pointerId, [event.clientX, event.clientY]);
      pressed = pointers.size === 1 && event.button === 0 ? event.target : null;
      travelled = 0;
      this.steered = true;
    });
    element.addEventListener("pointermove", (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return;
      if (!event.buttons) return release(event);
      /** @type {Point} */
      const now = [event.clientX, event.clientY];
      const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
      pointers.set(event.pointerId, now);
      travelled += Math.hypot(now[0] - last[0], now[1] - last[1]);
      if (travelled < CLICK_SLACK) return;
      pressed = null;
      element.setPointerCapture(event.pointerId);
      element.classList.add("dragging");
      if (!other) return this.panBy(now[0] - last[0], now[1] - last[1]);
      const [gap, lastGap] = [now, last].map(([x, y]) => Math.hypot(x - other[0], y - other[1]));
      this.zoomBy((gap || 1) / (lastGap || 1), ...inPane(...other));
    });
    /** @param {PointerEvent} event */
    const release = (event) => {
      pointers.delete(event.pointerId);
      element.classList.remove("dragging");
      // The browser fires no click if what was pressed has been redrawn since.
      if (pressed && event.type === "pointerup") onClick(/** @type {Element} */ (pressed));
      pressed = null;
    };
    element.addEventListener("wheel", wheel, { passive: false });
    element.addEventListener("pointerup", release);
    element.addEventListener("pointercancel", release);
    // A script's click comes without a pointer.
    element.addEventListener("click", ({ isTrusted, target }) => {
      if (!isTrusted) onClick(/** @type {Element} */ (target));
    });
  }
}
