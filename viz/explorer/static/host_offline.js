// The host in a report or a notebook. It replays the responses that offline.py recorded.

const NOT_RECORDED = "This file does not hold that view. The app shows every view of the model.";

class OfflineHost {
  /** @param {Recording} data */
  constructor(data) {
    this.data = data;
  }

  moved() {}

  /** @param {Query} query */
  async request(query) {
    const found = this.find(/** @type {AnyQuery} */ (query));
    return found ?? /** @type {Reply} */ ({ error: NOT_RECORDED });
  }

  /** @param {AnyQuery} query */
  find(query) {
    if (query.kind === "details") return this.details(query);
    if (query.kind === "scene" && query.rewrite) return this.rewrite(query);
    const recorded = this.recorded(query) ?? this.recorded(this.inRecordedSpan(query));
    if (recorded || query.kind !== "scene" || !query.reveal) return recorded;
    return this.reveal(this.inRecordedSpan(query));
  }

  /** Steps that changed nothing are no part of a span, so another may show the same two models.
   * @template {Query} Q @param {Q & Partial<Between>} query */
  inRecordedSpan(query) {
    /** @param {Span} span */
    const models = (span) => span.map((at) => lastChange(this.data.outline.steps, at));
    const wanted = models([query.from, query.to]);
    const [from, to] = this.data.spans.find((span) => same(models(span), wanted)) ?? [];
    return to === undefined ? query : { ...query, from, to };
  }

  /** @template {Kind} K @param {Query<K>} query @returns {Reply<K> | null} */
  recorded(query) {
    const number = this.data.queries[queryKey(query)];
    return number === undefined ? null : JSON.parse(this.data.responses[number]);
  }

  /** @param {Address & { at: Moment }} address @returns {Details} */
  details({ key, at: [steps], scope }) {
    const versions = this.data.details[key[0] === "n" ? key : queryKey({ [key]: scope })];
    const [, number] = versions?.findLast(([at]) => at <= steps) ?? versions?.[0] ?? [];
    return versions && JSON.parse(this.data.responses[number]);
  }

  /** A rewrite that has no view of its own is shown in its step.
   * @param {Place & Style} query */
  rewrite({ rewrite, qdqNodes, colour }) {
    const style = { qdqNodes, colour };
    const span = { from: rewrite[0], to: rewrite[0] + 1 };
    const own = this.recorded({ kind: "scene", rewrite, ...style });
    // The inspector's responses are recorded for whole steps only.
    if (own) return { ...own, moments: [span.from, span.to].map(afterSteps) };
    const groups = this.recorded({ kind: "changes", ...span })?.rewrites ?? [];
    const items = groups.flatMap((group) => group.items);
    const { key, reason } = items.find((item) => same(item.rewrite, rewrite)) ?? {};
    const scene =
      (key && this.reveal({ ...span, reveal: key, ...style })) ||
      this.recorded({ kind: "scene", ...span, ...style });
    return scene && { ...scene, reason };
  }

  /** Any recorded scene of these steps that has the box, or for a node without one that of its reader.
   * @param {Partial<Between> & Place & Style} query */
  reveal({ from, to, reveal, scope, qdqNodes, colour }) {
    /** @param {string} key */
    const readerOf = (key) =>
      key && this.details({ key, at: [from, 0], scope })?.outputs?.[0]?.links[0]?.key;
    const reader = readerOf(reveal);
    for (const target of [reveal, reader, readerOf(reader)].filter(Boolean)) {
      for (const [key, number] of Object.entries(this.data.queries)) {
        const query = /** @type {Query<"scene">} */ (Object.fromEntries(JSON.parse(key)));
        const text = this.data.responses[number];
        if (query.kind !== "scene" || query.from !== from || query.to !== to) continue;
        if (query.qdqNodes !== qdqNodes || query.colour !== colour) continue;
        if (target[0] === "n" && !text.includes(`"key":"${target}"`)) continue;
        /** @type {Scene} */
        const scene = JSON.parse(text);
        const isThere = scene.boxes?.some((box) => box.key === target);
        if (isThere && (target[0] === "n" || same(scene.scope, scope)))
          return { ...scene, target, host: target };
      }
    }
    return null;
  }
}

class ExplorerElement extends HTMLElement {
  async connectedCallback() {
    if (this.shadowRoot) return;
    const shadow = this.attachShadow({ mode: "open" });
    const packed = new Blob([fromBase64(this.dataset.responses)]).stream();
    /** @type {Recording} */
    const data = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).json();
    const explorer = new Explorer(new OfflineHost(data), data.options);
    shadow.append(html("style", STYLES), explorer.root);
    explorer.update(data);
  }
}

if (!customElements.get("passlens-explorer"))
  customElements.define("passlens-explorer", ExplorerElement);
