// Pan and zoom. One viewport drives every pane, which is what links them.

const LEGIBLE_SCALE = 0.8;
const ZOOM_STEP = 1.3;
const MARGIN = 22;
const NEAR = 40;
const CLICK_SLACK = 4;
const LABEL_HEIGHT = 25;
const HEADROOM = LABEL_HEIGHT + 15;

class Viewport {
  constructor(onChange) {
    Object.assign(this, { x: 0, y: 0, scale: 1, width: 0, height: 0, onChange });
    /** Whether the visitor has moved the view since it opened. */
    this.steered = false;
  }

  /** Keeps the middle of the view in the middle. */
  resize(width, height) {
    const [dx, dy] = [(width - this.width) / 2, (height - this.height) / 2];
    Object.assign(this, { width, height });
    this.panBy(dx, dy);
  }

  set(x, y, scale = this.scale) {
    cancelAnimationFrame(this.animation);
    Object.assign(this, { x, y, scale });
    this.onChange();
  }

  panBy(dx, dy) {
    this.set(this.x + dx, this.y + dy);
  }

  zoomBy(factor, px = this.width / 2, py = this.height / 2) {
    const scale = clamp(this.scale * factor, Math.min(0.03, this.scale), 4);
    const ratio = scale / this.scale;
    this.steered = true;
    this.set(px - (px - this.x) * ratio, py - (py - this.y) * ratio, scale);
  }

  scrollBy(dy) {
    this.steered = true;
    this.panBy(0, -dy);
  }

  glide(x, y, scale) {
    this.steered = true;
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) return this.set(x, y, scale);
    const from = [this.x, this.y, this.scale];
    const started = performance.now();
    const frame = () => {
      const t = Math.min((performance.now() - started) / 220, 1);
      this.set(...[x, y, scale].map((to, at) => from[at] + (to - from[at]) * (1 - (1 - t) ** 3)));
      if (t < 1) this.animation = requestAnimationFrame(frame);
    };
    frame();
  }

  fitting({ width, height }) {
    const room = this.height - HEADROOM - MARGIN;
    const scale = clamp(Math.min((this.width - 2 * MARGIN) / width, room / height), 0.002, 1.25);
    return [(this.width - width * scale) / 2, HEADROOM + (room - height * scale) / 2, scale];
  }

  /** A view around the point (x, y), with no more empty margin than need be. */
  around(scene, x, y, scale) {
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

  shows(box) {
    const [left, top] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
    const [right, bottom] = [left + box.width * this.scale, top + box.height * this.scale];
    return left >= 0 && top >= LABEL_HEIGHT && right <= this.width && bottom <= this.height;
  }

  /** Whether any of the box is in view, or just outside it. */
  isNear(box) {
    const [left, top] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
    const [right, bottom] = [left + box.width * this.scale, top + box.height * this.scale];
    return right > -NEAR && bottom > -NEAR && left < this.width + NEAR && top < this.height + NEAR;
  }

  /**
   * Wheel, drag and pinch on `element`, which holds the panes side by side.
   * A press that does not move calls `onClick(target)`.
   */
  listen(element, onClick) {
    const pointers = new Map();
    let pressed = null;
    let travelled = 0;
    const inPane = (x, y) => {
      const { left, top } = element.getBoundingClientRect();
      return [(x - left) % (this.width || 1), y - top];
    };
    const wheel = (event) => {
      event.preventDefault();
      this.steered = true;
      const [dx, dy] = [event.deltaX, event.deltaY].map((d) => d * (event.deltaMode ? 32 : 1));
      if (event.shiftKey) return this.panBy(0, -(dy || dx));
      if (Math.abs(dx) > Math.abs(dy)) return this.panBy(-dx, 0);
      const rate = event.ctrlKey ? 0.01 : 0.0018; // A touchpad's pinch comes with Ctrl.
      this.zoomBy(Math.exp(-clamp(dy * rate, -0.5, 0.5)), ...inPane(event.clientX, event.clientY));
    };
    const press = (event) => {
      if (event.button > 1) return;
      pointers.set(event.pointerId, [event.clientX, event.clientY]);
      pressed = pointers.size === 1 && event.button === 0 ? event.target : null;
      travelled = 0;
      this.steered = true;
    };
    const move = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return;
      if (!event.buttons) return release(event);
      const now = [event.clientX, event.clientY];
      const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
      pointers.set(event.pointerId, now);
      travelled += Math.hypot(now[0] - last[0], now[1] - last[1]);
      if (travelled < CLICK_SLACK) return;
      pressed = null;
      element.setPointerCapture(event.pointerId);
      element.classList.add("dragging");
      if (!other) return this.panBy(now[0] - last[0], now[1] - last[1]);
      const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
      this.zoomBy(apart(now) / apart(last), ...inPane(...other));
    };
    const release = (event) => {
      pointers.delete(event.pointerId);
      element.classList.remove("dragging");
      // The browser fires no click if what was pressed has been redrawn since.
      if (pressed && event.type === "pointerup") onClick(pressed);
      pressed = null;
    };
    element.addEventListener("wheel", wheel, { passive: false });
    element.addEventListener("pointerdown", press);
    element.addEventListener("pointermove", move);
    element.addEventListener("pointerup", release);
    element.addEventListener("pointercancel", release);
    // A script's click comes without a pointer.
    element.addEventListener("click", (event) => event.isTrusted || onClick(event.target));
  }
}
