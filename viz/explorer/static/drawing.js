// Boxes and edges as SVG. The sizes here match those in node_labels.py and scene.py.

const TITLE_HEIGHT = 26;
const ROW_HEIGHT = 14;
const BODY_HEIGHT = 21;
const PADDING = 10;
const [CHIP_WIDTH, CHIP_HEIGHT] = [21, 19];

/** @type {Partial<Record<Box["kind"], string>>} */
const BOX_HINTS = {
  group: "Click to open",
  qdq: "QuantizeLinear and DequantizeLinear: the type that the value is rounded to, and its scale",
};

/** A scene of up to this many boxes is drawn whole at once. */
const FEW_BOXES = 40;

/** @param {Scene} scene */
const boxesByKey = (scene) => new Map(scene.boxes.map((box) => [box.key, box]));

/** One pane's picture of a scene.
 *
 * Styling SVG takes the browser longer than all the rest of a step, so at first there is only a
 * bare rectangle for each box. `complete` draws the rest as it comes into view.
 */
class Drawing {
  /** @param {Scene} scene @param {Side} side @param {Families} families */
  constructor(scene, side, families) {
    this.scene = scene;
    /** @type {Side} */
    this.side = side;
    this.families = families;
    const boxes = boxesByKey(scene);
    const absent = side !== null && (side === 0 ? "added" : "removed");
    const behind = svg("g");
    this.element = svg("g.world", behind);
    /** @type {[Bounds, () => void][]} */
    this.pending = [];
    for (const box of scene.boxes) {
      if (!this.face(box)) {
        this.pending.push([box, () => behind.prepend(drawGhost(box))]);
        continue;
      }
      const element = this.element.appendChild(this.bareBox(box));
      this.pending.push([box, () => this.dress(element, box)]);
    }
    for (const edge of scene.edges) {
      const [tail, head] = [boxes.get(edge.tail), boxes.get(edge.head)];
      if (edge.change === absent || !this.face(tail) || !this.face(head)) continue;
      const draw = () => behind.append(drawEdge(edge, tail, head));
      const points = edge.curve.length ? edge.curve : [tail, head].flatMap(corners);
      this.pending.push([boundsOf(points), draw]);
    }
    if (scene.boxes.length <= FEW_BOXES) this.complete(() => true);
  }

  /** Draws the parts whose bounds are wanted, and says whether there were any.
   * @param {(bounds: Bounds) => boolean} isWanted */
  complete(isWanted) {
    const all = this.pending;
    this.pending = [];
    for (const [bounds, draw] of all) {
      if (isWanted(bounds)) draw();
      else this.pending.push([bounds, draw]);
    }
    return this.pending.length < all.length;
  }

  /** @param {Box} box */
  face({ faces }) {
    return this.side === null ? (faces.at(-1) ?? faces[0]) : faces.at(this.side);
  }

  /** @param {Box} box */
  bareBox(box) {
    const { title, family } = this.face(box);
    const attributes = {
      transform: `translate(${box.x} ${box.y})`,
      "data-key": box.key,
      "data-kind": box.kind,
      "data-role": box.role || null,
      "data-name": box.name,
      "data-family": family,
      "data-op": box.kind === "node" ? title : null,
      "data-change": box.kind === "node" ? box.change : null,
      "data-mark": box.change,
    };
    return svg("g", attributes, svg("rect", { width: box.width, height: box.height }));
  }

  /** @param {Element} element @param {Box} box */
  dress(element, box) {
    const { legend, context } = this.scene;
    const { width, height } = box;
    const face = this.face(box);
    const other = this.side === 0 ? box.faces.at(-1) : box.faces[0];
    const heat = box.heats.at(this.side ?? (box.faces.at(-1) ? -1 : 0));
    const isRound = ["input", "output", "port", "qdq"].includes(box.kind);
    const rx = isRound ? Math.min(height / 2, 18) : 7;
    element.classList.add("box", box.kind);
    element.classList.toggle("context", context.includes(box.key));
    element.classList.toggle("heated", Boolean(legend));
    element.style.cssText = familyStyle(this.families, face.family);
    if (legend) element.style.setProperty("--heat", String(heat?.level ?? 0));
    if (box.badge) {
      element.classList.add(box.badge.fallback ? "fallback" : "taken");
      element.style.setProperty("--provider", String(box.badge.hue));
    }
    fill(
      element,
      svg("title", [box.name, BOX_HINTS[box.kind]].filter(Boolean).join("\n")),
      box.role === "block" && svg("rect.stack", { x: 8, y: 8, width, height, rx }),
      box.kind === "group" && svg("rect.stack", { x: 4, y: 4, width, height, rx }),
      svg("rect.halo", { x: -3, y: -3, width: width + 6, height: height + 6, rx: rx + 3 }),
      svg("rect.body", { width, height, rx }),
      box.kind === "qdq"
        ? svg("text.scale", { x: width / 2, y: 11.6 }, face.title)
        : drawText(box, face, other, isRound),
      box.bodies.map(([name, label], at) => drawBodyButton(box, name, label, at)),
      box.chips.map((chip, at) => drawChip(box, chip, at, this.side ?? -1)),
      drawMarks(box),
      heat && drawPill(box, `g.mark.heat${heat.slight ? ".slight" : ""}`, heat.text, 5.2),
      box.tag && drawTag(box.tag),
      box.badge && drawPill(box, "g.mark.provider", box.badge.text),
    );
  }
}

/** Marks where the other pane has a box, so that the gap reads as a gap.
 * @param {Box} box */
function drawGhost({ x, y, width, height, change }) {
  return svg(`rect.ghost.${change}`, { x, y, width, height, rx: 7 });
}

/** @param {Box} box @param {Face} face @param {Face} other @param {boolean} isCentred */
function drawText(box, face, other, isCentred) {
  const lines = face.rows.length + (face.footer ? 1 : 0);
  const used =
    TITLE_HEIGHT + lines * ROW_HEIGHT + (lines ? 3 : 0) + box.bodies.length * BODY_HEIGHT;
  const top = (box.height - used - chipsHeight(box)) / 2;
  const x = isCentred ? box.width / 2 : PADDING;
  /** @param {number} line */
  const y = (line) => top + TITLE_HEIGHT + 6.5 + line * ROW_HEIGHT;
  /** @param {Pair} row */
  const isNew = (row) =>
    other && box.kind !== "group" && !other.rows.some((known) => same(known, row));
  return svg(
    "g",
    { "text-anchor": isCentred ? "middle" : null },
    svg("text.name", { x, y: top + 17.5 }, face.title),
    face.rows.map((row, line) =>
      svg(
        isNew(row) ? "text.row.differs" : "text.row",
        { x, y: y(line) },
        row[0] && svg("tspan.role", row[0]),
        svg("tspan", { dx: row[0] ? 5 : 0 }, row[1]),
      ),
    ),
    face.footer && svg("text.footer", { x, y: y(face.rows.length) }, face.footer),
  );
}

/** @param {Box} box @param {string} name @param {string} label @param {number} at */
function drawBodyButton(box, name, label, at) {
  const y = box.height - (box.bodies.length - at) * BODY_HEIGHT - 2;
  return svg(
    "g.opens",
    { "data-body": name },
    svg("rect", { x: 5, y, width: box.width - 10, height: BODY_HEIGHT - 3, rx: 4 }),
    svg("text", { x: PADDING, y: y + 12.5 }, label),
    svg("text", { x: box.width - PADDING, y: y + 12.5, "text-anchor": "end" }, "›"),
  );
}

/** @param {Box} box */
const chipsHeight = ({ chips }) => chips.length && chips.at(-1).y + CHIP_HEIGHT + 4;

/** A button that opens one instance of a block.
 * @param {Box} box @param {Box["chips"][0]} chip @param {number} at @param {number} side */
function drawChip(box, { key, name, differences, x, y }, at, side) {
  const difference = differences.at(side);
  const top = box.height - chipsHeight(box);
  return svg(
    difference ? "g.chip.odd" : "g.chip",
    { "data-instance": key, transform: `translate(${PADDING + x} ${top + y})` },
    svg("title", `${name} ${difference}`.trim()),
    svg("rect", { width: CHIP_WIDTH - 3, height: CHIP_HEIGHT - 3, rx: difference ? 8 : 3 }),
    svg("text", { x: (CHIP_WIDTH - 3) / 2, y: 11.8 }, String(at)),
  );
}

/** Signs on the top edge, so that no change is told by colour alone. A group's have counts.
 * @param {Box} box */
function drawMarks(box) {
  let right = box.width + 6;
  return /** @type {const} */ (["changed", "added", "removed"]).map((change) => {
    const count = box.inside[change];
    if (box.kind === "group" ? !count : box.change !== change) return null;
    const text = MARKS[change] + (count ? number(count) : "");
    const width = 9 + 6 * text.length;
    right -= width + 2;
    return svg(
      `g.mark.${change}`,
      { transform: `translate(${right + 2} -7)` },
      svg("rect", { width, height: 15, rx: 7.5 }),
      svg("text", { x: width / 2, y: 11.3 }, text),
    );
  });
}

/** A word on the top left corner.
 * @param {string} text */
function drawTag(text) {
  const width = 12 + 5.4 * text.length;
  return svg(
    "g.mark.tag",
    { transform: "translate(-6 -8)" },
    svg("rect", { width, height: 14, rx: 7 }),
    svg("text", { x: width / 2, y: 10.4 }, text),
  );
}

/** A label on the bottom edge.
 * @param {Box} box @param {string} selector @param {string} text */
function drawPill(box, selector, text, letterWidth = 6) {
  const width = 10 + letterWidth * text.length;
  return svg(
    selector,
    {
      transform: `translate(${box.width + 6 - width} ${box.height - (box.kind === "qdq" ? 1 : 4)})`,
    },
    svg("rect", { width, height: 14, rx: 7 }),
    svg("text", { x: width / 2, y: 10.4 }, text),
  );
}

/** @param {Edge} edge @param {Box} tail @param {Box} head */
function drawEdge(edge, tail, head) {
  const attributes = { "data-tail": edge.tail, "data-head": edge.head, "data-mark": edge.change };
  const parts = edge.curve.length
    ? drawCurve(edge.curve, head.kind !== "qdq")
    : drawStubs(edge, tail, head);
  const selector = edge.muted ? "g.edge.muted" : "g.edge";
  return svg(selector, attributes, svg("title", edge.label), parts);
}

/** An edge goes on through a Q/DQ mark, so it has no arrowhead there.
 * @param {Point[]} points @param {boolean} hasArrow */
function drawCurve(points, hasArrow) {
  const [start, ...rest] = points;
  if (!hasArrow) return [svg("path.line", { d: `M${start}C${rest.join(" ")}` })];
  const [x, y] = points.at(-1);
  // The arrowhead takes its direction from the last point that is clear of its tip.
  const [px, py] = points.findLast(([a, b]) => Math.hypot(x - a, y - b) > 3) ?? [x, y - 1];
  const length = Math.hypot(x - px, y - py);
  const [ux, uy] = [(x - px) / length, (y - py) / length];
  const [bx, by] = [x - 6 * ux, y - 6 * uy];
  const line = `M${start}C${[...rest.slice(0, -1), [x - 3 * ux, y - 3 * uy]].join(" ")}`;
  const arrow = `M${x} ${y}L${bx - 3 * uy} ${by + 3 * ux}L${bx + 3 * uy} ${by - 3 * ux}Z`;
  return [svg("path.line", { d: line }), svg("path.arrow", { d: arrow })];
}

/** A stub at each end, which leads to the other. The whole edge shows when an end is selected.
 * @param {Edge} edge @param {Box} tail @param {Box} head */
function drawStubs(edge, tail, head) {
  const [x1, y1, x2, y2] = [tail.x + 16, tail.y + tail.height, head.x + 16, head.y];
  return [
    svg("path.line.whole", {
      d: `M${x1 - 8} ${y1 + 10}C${x1 - 120} ${y1 + 90} ${x2 - 120} ${y2 - 90} ${x2 - 8} ${y2 - 10}`,
    }),
    svg("path.line", { d: `M${x1} ${y1}q0 6-6 9M${x2} ${y2}q0-6-6-9` }),
    svg("circle.stub", { cx: x1 - 8, cy: y1 + 10, r: 3.5, "data-leads-to": edge.head }),
    svg("circle.stub", { cx: x2 - 8, cy: y2 - 10, r: 3.5, "data-leads-to": edge.tail }),
  ];
}
