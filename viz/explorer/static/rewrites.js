// The rewrites and near misses of the steps on show, grouped by rule.

class Rewrites {
  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.element = html("div.rewrites");
    this.clear();
  }

  clear() {
    this.response = null;
    /** @type {Map<string, boolean>} */
    this.opened = new Map();
  }

  /** How many rewrites the steps on show have before the step `end`.
   * @param {number} end */
  countBefore(end) {
    const { outline, from } = this.explorer;
    return outline.steps.slice(from + 1, end + 1).reduce((sum, step) => sum + step.rewrites, 0);
  }

  get count() {
    return this.countBefore(this.explorer.to);
  }

  /** The position of the chosen rewrite among them all, or -1. */
  get current() {
    const { rewrite } = this.explorer.place;
    return rewrite ? this.countBefore(rewrite[0]) + rewrite[1] : -1;
  }

  /** @param {number} [limit] */
  load(limit) {
    const { from, to, api } = this.explorer;
    api.follow({ kind: "changes", from, to, limit }, (response) => {
      if (response.error && this.response) return this.explorer.canvas.say(response.error, "error");
      this.response = response.error ? null : response;
      this.render();
    });
  }

  /** @param {number} by */
  move(by) {
    const position = this.current < 0 && by < 0 ? this.count - 1 : this.current + by;
    if (position < 0 || position >= this.count) return;
    let step = this.explorer.from;
    while (this.countBefore(step + 1) <= position) step++;
    this.explorer.goTo({ rewrite: [step, position - this.countBefore(step)] });
  }

  render() {
    if (!this.response) return fill(this.element);
    const { explorer } = this;
    const { rewrites, misses, uneven } = this.response;
    const items = rewrites.flatMap((group) => group.items);
    const current = items.find((item) => same(item.rewrite, explorer.place.rewrite));
    const missCount = misses.reduce((sum, group) => sum + group.count, 0);
    const rewriteGroups = rewrites.map((group, at) => {
      const openAtFirst = (at === 0 && rewrites.length < 3) || this.count <= 6;
      const open = group.items.includes(current) || (this.opened.get(group.title) ?? openAtFirst);
      return this.group(group, group.title, open);
    });
    const missGroups = misses.map((group) => {
      const name = `near misses of ${group.title}`;
      const openAtFirst = missCount <= 3 || (!rewrites.length && misses.length < 3);
      return this.group(group, name, this.opened.get(name) ?? openAtFirst);
    });
    /** @param {number} count */
    const tally = (count) => count > 0 && html("span.count", number(count));
    const whyEmpty = !rewrites.length && hint(this.whyEmpty());
    const exceptions = uneven.map((found) => this.exception(found));
    const scrolled = this.element.scrollTop;
    fill(
      this.element,
      section("Rewrites", tally(this.count), exceptions, rewriteGroups, whyEmpty),
      missCount > 0 && section("Near misses", tally(missCount), missGroups),
    );
    if (scrolled) this.element.scrollTop = scrolled;
    scrollToCurrent(this.element);
  }

  whyEmpty() {
    const { from, to, outline, status } = this.explorer;
    if (to && from === to)
      return to === this.explorer.end
        ? "This is the model after all the passes."
        : "This is the model after that step.";
    if (to) return "Nothing changed here.";
    if (outline.steps.length === 1)
      return status?.busy
        ? "The passes are running. Meanwhile, this is the model as it was opened."
        : "No pass has run.";
    const hasWork = outline.steps.slice(1).some((step) => step.changed);
    return hasWork
      ? "This is the model as it was opened. Choose a pass to see what it did."
      : "The passes found nothing to change.";
  }

  /** Whether the visitor opened or closed it is remembered under `name`.
   * @param {RuleGroup} group @param {string} name @param {boolean} open */
  group(group, name, open) {
    const hidden = group.count - group.items.length;
    const showMore = () => this.load(group.items.length * 4);
    const onclick = () => this.opened.set(name, !element.hasAttribute("open"));
    /** @type {Map<unknown, RuleItem[]>} */
    const sets = new Map();
    for (const item of group.items) {
      const key = item.repeat?.[0] ?? item;
      sets.set(key, [...(sets.get(key) ?? []), item]);
    }
    const times = html("span.times", `×${number(group.count)}`);
    const element = html(
      "details.rule",
      { open, "data-rule": group.rule },
      html("summary", { onclick, title: group.rule }, icon("right"), html("b", group.title), times),
      group.doc && hint(group.doc),
      [...sets.values()].map((set) => (set[0].repeat ? this.repeated(set) : this.item(set[0]))),
      hidden > 0 &&
        html("button.fold", { onclick: showMore }, `Show more (${number(hidden)} left)`),
    );
    return element;
  }

  /** Instances of a block that did not get what the others did.
   * @param {Uneven} uneven */
  exception({ title, headline, reason, key }) {
    const onclick = () => this.explorer.reveal({ key });
    const heading = html("b", `${title} ${headline}: `);
    return html("button.uneven", { onclick }, heading, sentence(reason, true));
  }

  /** One entry for all the instances of a block, with a button for each.
   * @param {RuleItem[]} items */
  repeated(items) {
    const shown = items.find((item) => this.isCurrent(item)) ?? items[0];
    const buttons = items.map((item) => {
      const [at, title] = item.instance;
      const marks = { title, "aria-pressed": String(this.isCurrent(item)) };
      const rewrite = item !== shown && item.rewrite?.join(".");
      const onclick = () => this.choose(item);
      return html("button", { ...marks, "data-rewrite": rewrite, onclick }, String(at));
    });
    const instances = html("div.instances", html("span", shown.repeat[1]), buttons);
    return html("div.repeated", this.item(shown), instances);
  }

  /** @param {RuleItem} item */
  isCurrent({ rewrite }) {
    return Boolean(rewrite) && same(rewrite, this.explorer.place.rewrite);
  }

  /** @param {RuleItem} item */
  choose(item) {
    if (!item.rewrite) this.explorer.reveal({ key: item.key });
    else this.explorer.goTo(this.isCurrent(item) ? {} : { rewrite: item.rewrite });
  }

  /** @param {RuleItem} item */
  item(item) {
    const { rewrite, key, reason, subject, instance } = item;
    const isNamed = !instance || `${reason}${subject}`.includes(instance[1]);
    const where = [!isNamed && instance[1], subject].filter(Boolean).join(": ");
    const content = [sentence(reason, true), where && html("small", where)];
    const onclick = () => this.choose(item);
    if (!rewrite) return html("button.item.miss", { disabled: !key, onclick }, content);
    const marks = { "data-rewrite": rewrite.join("."), "aria-current": `${this.isCurrent(item)}` };
    return html("button.item", { ...marks, onclick }, content);
  }
}
