// Runs on every page. It stores which tab this is, and commits typing that Streamlit would drop.

const KEY = "passlens-tab";
const TYPING_PAUSE = 700;
let report = null;

const pressEnter = (field, ctrlKey = false) =>
  field.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", ctrlKey, bubbles: true }));

/** A select box takes what was typed on Enter alone, and a text area only once it is left. */
function commitTyping() {
  let box = null;
  let pause;
  const listen = (type, listener) => document.addEventListener(type, listener, true);
  const commit = () => {
    if (box?.value && box === document.activeElement) pressEnter(box);
    box = null;
  };
  listen("input", ({ target }) => {
    if (target.matches("[data-testid=stSelectbox] input")) box = target;
    if (!target.matches(".st-key-edit_source textarea")) return;
    clearTimeout(pause);
    pause = setTimeout(() => pressEnter(target, true), TYPING_PAUSE);
  });
  listen("keydown", ({ key }) => {
    if (key === "Tab") commit();
    else if (key === "Enter" || key === "Escape") box = null;
  });
  listen("pointerdown", ({ target }) => {
    const isElsewhere = !box?.parentElement.contains(target);
    if (isElsewhere && box?.closest("[data-testid=stForm]")?.contains(target)) commit();
    else if (isElsewhere) box = null;
  });
}

/** Back and Forward, from one view of the explorer to another. */
function reportHistory() {
  window.addEventListener("popstate", () => {
    if (document.querySelector(".st-key-explorer")) report("link", location.search.slice(1));
  });
}

/** The server gives the text to store, or none to ask for the stored one. */
export default function ({ data, setStateValue, setTriggerValue }) {
  if (!report) {
    commitTyping();
    reportHistory();
  }
  report = setTriggerValue;
  const text = new TextDecoder().decode(data ?? undefined);
  let stored = "";
  try {
    stored = sessionStorage.getItem(KEY) ?? "";
    if (text) sessionStorage.setItem(KEY, text);
  } catch {
    // With storage blocked, each load of the page is a new tab.
  }
  if (!text) setStateValue("stored", stored);
}
