import { afterPaint, fromBase64 } from "./dom.js";
import { GraphViewer } from "./viewer.js";

/**
 * Answers from the kernel, remembered until it shows another diff.
 * @param {object} model The widget's model (see widget.py).
 * @returns {import("./viewer.js").Source & {restart: (opening: object) => void}} The source.
 */
function kernelSource(model) {
  const waiting = new Map();
  const remembered = new Map();
  model.on("msg:custom", ({ ticket, answer, error }) => {
    waiting.get(ticket)?.[error ? "reject" : "resolve"](error ? new Error(error) : answer);
    waiting.delete(ticket);
  });
  const send = (ask, about) =>
    new Promise((resolve, reject) => {
      const ticket = Math.random(); // Every view of one widget hears every answer.
      waiting.set(ticket, { resolve, reject });
      model.send({ ticket, ask, about });
    });
  return {
    formats: ["svg", "png", "pdf", "dot"],
    ask(ask, ...about) {
      if (ask === "file") return send(ask, about).then(fromBase64);
      const key = JSON.stringify([ask, ...about]);
      if (!remembered.has(key)) {
        remembered.set(key, send(ask, about));
        remembered.get(key).catch(() => remembered.delete(key));
      }
      return remembered.get(key);
    },
    restart({ view, picture, changes }) {
      remembered.clear();
      remembered.set(JSON.stringify(["picture", view, "main"]), Promise.resolve(picture));
      for (const [each, places] of Object.entries(changes ?? {}))
        remembered.set(JSON.stringify(["changes", each]), Promise.resolve(places));
    },
  };
}

/**
 * Show the widget.
 * @param {{model: object, el: HTMLElement}} context From anywidget.
 */
function render({ model, el }) {
  const set = (trait) => (value) => {
    model.set(trait, value);
    model.save_changes();
  };
  const watch = (traits, react) => {
    for (const trait of traits)
      model.on(`change:${trait}`, () => react(...traits.map((each) => model.get(each))));
    react(...traits.map((each) => model.get(each)));
  };
  const source = kernelSource(model);
  const onPick = () => set("picks")(model.get("picks") + 1);
  const viewer = new GraphViewer(el, source, { onSelect: set("selected"), onView: set("view"), onPick });
  // The first frame's pixels are still being drawn when its scripts are done.
  const reportPainted = (painted) => afterPaint(() => afterPaint(() => model.send({ painted })));
  let subject;
  const opened = () => model.get("_opening").picture;

  watch(["can_cut"], (can) => (viewer.onCut = can ? (cut, names) => model.send({ cut, ...names }) : null));
  watch(["height"], (height) => (viewer.element.style.height = height ? `${height}px` : ""));
  watch(["_pending"], (isPending) => viewer.status.expectPicture(isPending));
  watch(["busy"], (work) => viewer.status.showWork(work, () => model.send({ stop: true })));
  watch(["steps", "step"], (labels, step) => viewer.toolbar.showSteps(labels, step, set("step")));
  watch(["colour_choices", "colour_by"], (choices, by) =>
    viewer.toolbar.showColours(choices, by, set("colour_by")),
  );
  watch(["view"], (view) => (subject ? viewer.setView(view) : (viewer.view = view)));
  watch(["_opening"], (opening) => {
    source.restart(opening);
    if (opening.subject !== subject) viewer.forget();
    subject = opening.subject;
    if (opening.picture) viewer.refresh().then(() => reportPainted(opening.serial));
    else viewer.status.showError(opening.error ?? "");
  });
  watch(["_revealed"], ({ names }) => names && opened() && viewer.reveal(names));
}

export default { render };
