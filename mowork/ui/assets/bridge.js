import { element, toggleFullScreen } from "../viewer/js/dom.js";
import { answerClick } from "./clicks.js";
import { scrollToNewOutput, storeOutput, watchKernel } from "./notebook.js";

/** @param {{model: object}} context From anywidget, once for each page that is loaded. */
function initialize({ model }) {
  model.on("msg:custom", ({ output }) => output && storeOutput(model, output));
}

/**
 * Carry clicks and uploads from one view of the workbench to the kernel (see bridge.py).
 * @param {{model: object, el: HTMLElement}} context From anywidget.
 * @returns {() => void} Undoes it.
 */
function render({ model, el }) {
  // On the document, because `el` may not be in its place yet.
  const listening = new AbortController();
  const listen = (type, react) =>
    document.addEventListener(
      type,
      (event) => {
        const root = el.closest(".mw-bench");
        if (root?.contains(event.target)) react(event, root);
      },
      { signal: listening.signal, capture: type.startsWith("key") },
    );

  const notice = element("p.mw-notice", { role: "alert" });
  el.append(notice);
  const checkKernel = watchKernel(model, notice, listening.signal);
  for (const type of ["click", "change", "keyup"]) listen(type, checkKernel);
  model.send({ action: "attached", about: [] });
  scrollToNewOutput(el, listening.signal);

  // Only while the focus is in the widget, and never in a text field, which has an undo of its own.
  listen("keydown", (event) => {
    const key = event.key.toLowerCase();
    const isUndoKey = (event.ctrlKey || event.metaKey) && !event.altKey && ["z", "y"].includes(key);
    if (!isUndoKey || event.target.matches(":read-write")) return;
    event.preventDefault();
    event.stopPropagation();
    model.send({ action: key === "z" && !event.shiftKey ? "undo" : "redo", about: [] });
  });

  // The viewer has this key too, but only while the focus is in the viewer.
  listen("keydown", (event, root) => {
    const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
    if (event.key.toLowerCase() !== "f" || !isPlain || event.target.matches(":read-write, select")) return;
    event.preventDefault();
    event.stopPropagation();
    toggleFullScreen(root);
  });

  // A panel is replaced whole, which would drop a keyboard user's place.
  let used;
  const refocuser = new MutationObserver(() => {
    if (used.target.isConnected || document.activeElement !== document.body) return;
    const controls = [...used.panel.querySelectorAll("[data-do]")];
    const same = controls.find((control) => control.dataset.do === used.target.dataset.do);
    const alike = controls.find((control) => control.textContent === used.target.textContent);
    (same ?? alike ?? controls[0])?.focus({ preventScroll: true });
  });
  listen("focusin", ({ target }) => {
    refocuser.disconnect();
    used = { target, panel: target.closest(".widget-html") };
    if (used.panel) refocuser.observe(used.panel, { childList: true, subtree: true });
  });

  listen("click", (event, root) =>
    answerClick(event, (action, about) => {
      model.send({ action, about });
      if (action === "reveal") root.querySelector(".mw-viewer").scrollIntoView({ block: "nearest" });
      if (action === "fold") scrollToFolded(root.querySelector(".mw-switches"));
      if (action === "explain") root.querySelector(".mw-tabs").scrollIntoView({ block: "center" });
    }),
  );

  // A text field reports Enter without its text, and keeps the key from bubbling.
  listen("keydown", ({ key, target }) => {
    if (key === "Enter" && target.closest(".mw-reread"))
      model.send({ action: "enter", about: [target.labels[0].textContent, target.value] });
  });

  // Enter needs its own listener, as the notebook keeps it from becoming a change.
  listen("keydown", (event) => event.key === "Enter" && sendNumber(event));
  listen("change", sendNumber);
  /** @param {Event} event On any control. */
  function sendNumber({ target }) {
    if (target.type !== "number" || !target.dataset.do || !target.value || !target.reportValidity()) return;
    const [action, ...about] = JSON.parse(target.dataset.do);
    model.send({ action, about: [...about, target.valueAsNumber] });
  }

  listen("change", async ({ target }) => {
    const [file] = target.dataset.upload ? target.files : [];
    if (!file) return;
    const buffers = file.size <= model.get("most_bytes") ? [await file.arrayBuffer()] : [];
    model.send(
      { action: "upload", about: [target.dataset.upload, file.name, file.size] },
      undefined,
      buffers,
    );
    target.value = "";
  });

  return () => {
    listening.abort();
    refocuser.disconnect();
  };
}

/** @param {HTMLElement} list Of switches. The kernel is about to show or hide those at its end. */
function scrollToFolded(list) {
  const observer = new MutationObserver(() => {
    observer.disconnect();
    const [first, line] = [".mw-folded", ".mw-fold"].map((each) => list.querySelector(each));
    const top = (part) => part.getBoundingClientRect().top;
    list.scrollTop += first?.offsetHeight ? top(first) - top(list) - line.offsetHeight : -list.scrollTop;
  });
  observer.observe(list, { attributeFilter: ["class"] });
}

export default { initialize, render };
