// Building elements. Text only ever becomes text nodes, so a model's strings cannot be markup.

/** @type {Partial<Record<Change, string>>} */
const MARKS = { removed: "−", added: "+", changed: "~" };

/** Those that start with "on" are listeners. Null and false are left out.
 * @param {Element} element @param {Attributes} attributes */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on"))
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}

/** Replaces an element's children. Arrays are flattened; null, false and "" are left out.
 * @param {Element} element @param {...Child} children */
function fill(element, ...children) {
  const flat = /** @type {unknown[]} */ (children).flat(Infinity);
  element.replaceChildren(.../** @type {Node[]} */ (flat.filter((child) => child || child === 0)));
  return element;
}

/** @param {string} namespace */
function elementMaker(namespace) {
  /** @param {string} selector @param {...(Attributes | Child)} rest */
  const make = (selector, ...rest) => {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElementNS(namespace, tag);
    const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object && rest.shift());
    setAttributes(element, { class: classes.join(" ") || null, ...attributes });
    return rest.length ? fill(element, /** @type {Child[]} */ (rest)) : element;
  };
  return /** @type {ElementMaker} */ (make);
}

/** `html("div.a.b", attributes, ...children)`, where the attributes may be left out. */
const html = elementMaker("http://www.w3.org/1999/xhtml");
const svg = elementMaker("http://www.w3.org/2000/svg");

const ICONS = {
  left: "M10 3.5 5.5 8l4.5 4.5",
  right: "M6 3.5 10.5 8 6 12.5",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  close: "m4 4 8 8M12 4l-8 8",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  download: "M8 2.5V10M5 7.2l3 3 3-3M3 13.2h10",
  search: "m10.5 10.5 3 3M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0",
  help: "M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M6.3 6.5a1.7 1.7 0 1 1 2.4 1.6C8.2 8.4 8 8.6 8 9.2M8 11.2v.1",
  check: "m3.5 8.5 3 3 6-7",
  edit: "m3 13 .6-2.9 7-7 2.3 2.3-7 7z",
  colour: "M8 2.2c2.4 2.7 4.2 4.9 4.2 7.3a4.2 4.2 0 0 1-8.4 0C3.8 7.1 5.6 4.9 8 2.2",
  panels: "M2 3h12v10H2zM5 3v10M11 3v10",
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 3v10",
};

/** @param {IconName} name */
function icon(name) {
  const path = svg("path", { d: ICONS[name] });
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, path);
}

/** @param {IconName} name @param {string} title @param {() => void} onclick */
function iconButton(name, title, onclick) {
  return html("button.icon-button", { title, "aria-label": title, onclick }, icon(name));
}

/** A button whose panel closes on a click anywhere else.
 * @param {IconName} name @param {string} title @param {...Child} content */
function menu(name, title, ...content) {
  const summary = html("summary.icon-button", { title, "aria-label": title }, icon(name));
  const element = html("details.menu", summary, html("div.popup", { tabindex: -1 }, content));
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (!element.contains(/** @type {Node} */ (relatedTarget))) element.removeAttribute("open");
  });
  return element;
}

/** @param {string} title @param {Child} extra @param {...Child} content */
function section(title, extra, ...content) {
  return html("section", html("header", html("h3", title), extra), content);
}

/** @param {string} text */
const hint = (text) => html("p.hint", text);
/** @param {string} text */
const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
/** @param {number} value */
const number = (value) => value.toLocaleString("en-US");
/** @param {number} count @param {string} noun */
const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;
/** @param {number} value @param {number} low @param {number} high */
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
/** @param {unknown} a @param {unknown} b */
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** @param {number} value */
function delta(value) {
  if (!value) return html("span.delta.none", "0");
  const [kind, sign] = value < 0 ? ["fewer", "−"] : ["grown", "+"];
  return html(`span.delta.${kind}`, sign + number(Math.abs(value)));
}

/** A scoped name, which may break after each slash.
 * @param {string} name */
function breakable(name) {
  return name.split(/(?<=\w\/)/).map((piece) => [piece, html("wbr")]);
}

/** A long scoped name without its outer scopes, but for numbered ones, which tell the layer.
 * @param {string} name */
function briefName(name) {
  if (name.length <= 36) return name;
  const parts = name.split("/").filter(Boolean);
  const kept = parts.map((part, at) => (at >= parts.length - 2 || /\d/.test(part) ? part : "…"));
  return kept.filter((part, at) => part !== "…" || kept[at - 1] !== "…").join("/");
}

/** A rule's sentence, with the names that it quotes set back, so that the words stand out.
 * @param {string} text */
function sentence(text, isBrief = false) {
  return text.split(/("[^"]*")/).map((part, at) => {
    if (at % 2 === 0) return part;
    const shown = isBrief ? `"${briefName(part.slice(1, -1))}"` : part;
    return html("span.quoted", { title: part }, breakable(shown));
  });
}

/** @param {Families} families @param {string} name */
function familyStyle(families, name) {
  const [, hue, saturation] = families[name] ?? ["", 222, 22];
  return `--hue:${hue};--saturation:${saturation}%`;
}

/** @param {Element} list */
function scrollToCurrent(list) {
  const current = list.querySelector("[aria-current=true]");
  current?.scrollIntoView({ block: "nearest", container: "nearest" });
}

/** @param {string} name @param {BlobPart} content */
function saveFile(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
