/** What the widget needs to know of the notebook around it, and of its kernel. */

const PATIENCE = 1500;
const NOTICES = {
  waiting:
    "The kernel is not answering, most likely because a cell is running. What you see is from before your " +
    "last click, which takes effect when the cell ends. To end it now, interrupt the kernel.",
  gone:
    "The kernel was restarted or shut down, so this workbench is gone. Run its cell again for a new one. " +
    "Its last result is below.",
};

/**
 * Write a static output into JupyterLab's notebook, which ignores the kernel's updates to it after a reload.
 * @param {object} model The bridge's model.
 * @param {{data: object, metadata: {mowork: string}}} output See static_output.py.
 */
export function storeOutput(model, { data, metadata }) {
  for (const { outputs } of model.widget_manager?.context?.model?.cells ?? [])
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const old = outputs.get(index);
      if (old.metadata.mowork === metadata.mowork && old.data["text/html"] !== data["text/html"])
        outputs.set(index, { output_type: "display_data", data, metadata });
    }
}

/**
 * Say in `notice` when the kernel is busy or gone.
 * @param {object} model The bridge's model.
 * @param {HTMLElement} notice Where to say it.
 * @param {AbortSignal} signal Ends the watch.
 * @returns {() => void} To call whenever the user does something that may need the kernel.
 */
export function watchKernel(model, notice, signal) {
  let timer = null;
  let isGone = false;
  const show = (state) => {
    if (isGone) return;
    isGone = state === "gone";
    notice.closest(".mw-bench")?.setAttribute("data-kernel", state);
    notice.textContent = NOTICES[state] ?? "";
  };
  model.on("msg:custom", ({ pong }) => {
    if (!pong) return;
    clearTimeout(timer);
    timer = null;
    show("");
  });

  // Only JupyterLab tells a widget of its kernel. Elsewhere, one that is gone just does not answer.
  const kernel = model.widget_manager?.kernel;
  const onStatus = (_, status) => ["restarting", "autorestarting", "dead"].includes(status) && show("gone");
  const onDisposed = () => show("gone");
  kernel?.statusChanged?.connect(onStatus);
  kernel?.disposed?.connect(onDisposed);
  signal.addEventListener("abort", () => {
    clearTimeout(timer);
    kernel?.statusChanged?.disconnect(onStatus);
    kernel?.disposed?.disconnect(onDisposed);
  });

  return () => {
    if (isGone) return;
    timer ??= setTimeout(() => show("waiting"), PATIENCE);
    model.send({ action: "ping", about: [] });
  };
}

/**
 * Scroll a workbench that the user has just run to the top, where its switches, graph and verdict all fit.
 * @param {HTMLElement} part Of the workbench, which need not be in the page yet.
 * @param {AbortSignal} signal Ends the wait.
 */
export function scrollToNewOutput(part, signal) {
  const scroll = () => {
    const root = part.closest(".mw-bench");
    const result = root?.querySelector(".mw-result");
    if (!result?.offsetHeight || !root.querySelector(".mw-viewer")) return;
    observer.disconnect();
    // Shift+Enter leaves the next cell active. With any other, the user has moved on.
    const cell = root.closest(".jp-Cell");
    const isCurrent = [cell, cell?.nextElementSibling].some((each) => each?.matches(".jp-mod-active"));
    const { top } = root.getBoundingClientRect();
    const isCutOff = top < innerHeight && result.getBoundingClientRect().bottom > innerHeight - 24;
    if (isCurrent && isCutOff) root.scrollIntoView({ block: "start" });
  };
  const observer = new MutationObserver(scroll);
  observer.observe(document.body, { childList: true, subtree: true });
  signal.addEventListener("abort", () => observer.disconnect());
  // An output that is out of sight has no height, and may wait until a click on it makes its cell the active one.
  for (const type of ["pointerdown", "wheel", "keydown"])
    addEventListener(type, () => observer.disconnect(), { signal, capture: true, once: true, passive: true });
}
