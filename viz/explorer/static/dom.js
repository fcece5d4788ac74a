// Building elements. Text only ever becomes text nodes, so a model's strings cannot be markup.

const MARKS = { removed: "−", added: "+", changed: "~" };

/** Those that start with "on" are listeners. Null and false are left out. */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
}

/** Replaces an element's children. Arrays are flattened; null, false and "" are left out. */
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function elementMaker(namespace) {
  return (selector, attributes, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElementNS(namespace, tag);
    setAttributes(element, { class: classes.join(" ") || null, ...attributes });
    return children.length ? fill(element, children) : element;
  };
}

/** `html("div.a.b", attributes, ...children)` */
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
  panels: "M2 3h12v10H2zM5 3v10M11 3v10",
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 3v10",
};

function icon(name) {
  return svg(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }),
  );
}

function iconButton(name, title, onclick) {
  return html("button.icon-button", { title, "aria-label": title, onclick }, icon(name));
}

/** A button whose panel closes on a click anywhere else. */
function menu(name, title, ...content) {
  const element = html(
    "details.menu",
    {},
    html("summary.icon-button", { title, "aria-label": title }, icon(name)),
    html("div.popup", { tabindex: -1 }, content),
  );
  element.addEventListener("focusout", (event) => {
    if (!element.contains(event.relatedTarget)) element.open = false;
  });
  return element;
}

function section(title, extra, ...content) {
  return html("section", {}, html("header", {}, html("h3", {}, title), extra), content);
}

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

function delta(value) {
  if (!value) return html("span.delta.none", {}, "0");
  return html(
    `span.delta.${value < 0 ? "fewer" : "grown"}`,
    {},
    (value < 0 ? "−" : "+") + number(Math.abs(value)),
  );
}

/** A scoped name, which may break after each slash. */
function breakable(name) {
  return name.split(/(?<=\w\/)/).map((piece) => [piece, html("wbr")]);
}

/** A rule's sentence, with the names that it quotes set back, so that the words stand out. */
function sentence(text, isBrief = false) {
  const quoted = (name) =>
    html(
      "span.quoted",
      { title: name },
      breakable(isBrief ? name.replace(/^".{12,}?(?=\/.{20,38}$)/, '"…') : name),
    );
  return text.split(/("[^"]*")/).map((part, at) => (at % 2 ? quoted(part) : part));
}

function familyStyle(families, name) {
  const [, hue, saturation] = families[name] ?? ["", 222, 22];
  return `--hue:${hue};--saturation:${saturation}%`;
}

function saveFile(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
