// Keyboard shortcuts. The full explorer hears the whole page; a canvas only while it has the focus.

/** @param {EventTarget} target @param {string} selector */
const isInside = (target, selector) => target instanceof Element && target.closest(selector);

/** @param {Explorer} explorer */
function listenToKeys(explorer) {
  const { root, canvas } = explorer;
  const modes = Object.keys(MODES);
  const stepper = explorer.options.timeline ? explorer.timeline : explorer.rewrites;
  /** @type {Record<string, () => void>} */
  const actions = {
    ArrowLeft: () => stepper.move(-1),
    ArrowRight: () => stepper.move(1),
    ArrowUp: () => canvas.viewport.scrollBy(-120),
    ArrowDown: () => canvas.viewport.scrollBy(120),
    PageUp: () => canvas.viewport.scrollBy(-canvas.viewport.height * 0.8),
    PageDown: () => canvas.viewport.scrollBy(canvas.viewport.height * 0.8),
    Escape: () => explorer.back(),
    n: () => explorer.rewrites.move(1),
    p: () => explorer.rewrites.move(-1),
    h: () => explorer.togglePanels(),
    q: () => explorer.toggleQdq(),
    c: () => explorer.nextColour(),
    f: () => canvas.fit(),
    "+": () => canvas.viewport.zoomBy(ZOOM_STEP),
    "=": () => canvas.viewport.zoomBy(ZOOM_STEP),
    "-": () => canvas.viewport.zoomBy(1 / ZOOM_STEP),
    "/": () => explorer.search.input.focus(),
    ...Object.fromEntries(modes.map((mode, at) => [at + 1, () => explorer.setMode(mode)])),
  };
  /** @param {KeyboardEvent} event */
  const pressed = (event) => {
    const isTyping = isInside(event.composedPath()[0], "input, select, textarea, dialog");
    const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || isTyping || !canvas.scene || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    action();
  };
  root.addEventListener("keydown", (event) => {
    // A canvas with no rewrites to step through leaves these to its page, such as a lesson.
    const isStepping = ["ArrowLeft", "ArrowRight"].includes(event.key);
    const isIdle = !explorer.options.timeline && !explorer.rewrites.count;
    if (isStepping && isIdle && !isInside(event.composedPath()[0], "input")) return;
    event.stopPropagation(); // Streamlit and Jupyter have shortcuts of their own.
    pressed(event);
  });
  if (explorer.options.pageKeys) {
    document.addEventListener("keydown", (event) => {
      const isTaken = isInside(event.target, "[role=dialog], [role=radiogroup], button, a");
      if (root.isConnected && !isTaken) pressed(event);
    });
  }
}
