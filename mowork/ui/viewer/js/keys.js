import { VIEW_LABELS } from "./toolbar.js";

/**
 * Act on a key pressed within the viewer. Keys that mean nothing here go on to the notebook.
 * @param {import("./viewer.js").GraphViewer} viewer The viewer that has the focus.
 * @param {KeyboardEvent} event The press.
 */
export function pressKey(viewer, event) {
  const { stage, toolbar } = viewer;
  const find = () => {
    toolbar.search.input.focus();
    toolbar.search.input.select();
  };
  const arrow = (right, down) => () =>
    event.shiftKey ? stage.camera.pan(100 * right, 100 * down) : viewer.walk(right, down);
  const anywhere = {
    "/": find,
    "+": () => stage.camera.zoomStep(1),
    "=": () => stage.camera.zoomStep(1),
    "-": () => stage.camera.zoomStep(-1),
    0: () => stage.camera.fit(),
    n: () => viewer.stepChange(1),
    p: () => viewer.stepChange(-1),
    c: () => viewer.copier.copy(),
    s: () => viewer.summarise(),
    f: () => viewer.toggleFullScreen(),
    "[": () => toolbar.moveStep(-1),
    "]": () => toolbar.moveStep(1),
    backspace: () => viewer.goUp(viewer.trail.length - 2),
    escape: viewer.selection.length || viewer.inspector.isOpen ? () => viewer.dismiss() : null,
  };
  Object.keys(VIEW_LABELS).forEach((view, index) => (anywhere[index + 1] = () => viewer.setView(view)));
  const onGraph = {
    arrowup: arrow(0, -1),
    arrowdown: arrow(0, 1),
    arrowleft: arrow(-1, 0),
    arrowright: arrow(1, 0),
    enter: event.shiftKey ? null : () => viewer.openSelection(),
  };

  const key = event.key.toLowerCase();
  let action = null;
  if (event.ctrlKey || event.metaKey) action = key === "f" && find;
  else if (event.altKey || event.target.matches("input, select")) action = null;
  else if (key === "enter" && !event.shiftKey && event.target.matches("button, summary")) {
    action = () => event.target.click(); // The notebook would take Enter as "edit this cell".
  } else action = anywhere[key] ?? ([stage.element, viewer.element].includes(event.target) && onGraph[key]);
  if (!action) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}
