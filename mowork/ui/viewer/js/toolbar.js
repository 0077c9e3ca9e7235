import { element, fill, iconButton } from "./dom.js";
import { Search } from "./search.js";

export const VIEW_LABELS = { diff: "Diff", before: "Before", after: "After", "side-by-side": "Side by side" };

/** The controls above the picture: views, colours, changes, search, export, breadcrumbs and the timeline. */
export class Toolbar {
  #views = element("div.mw-choice", { role: "group", "aria-label": "View" });
  #count = element("span", {
    "aria-live": "polite",
    title: "One for each match that shows in this view",
  });
  #trail = element("nav.mw-trail", { "aria-label": "Breadcrumbs" });
  #timeline = element("div.mw-timeline", { role: "group", "aria-label": "Timeline", hidden: "" });
  #colours = element("select", { "aria-label": "Colour by" });
  #colourBy = element(
    "label.mw-colour-by",
    { hidden: "", title: "Colour by" },
    "Colour",
    element("span", {}, "by"),
    this.#colours,
  );
  #steps = [];
  #chooseStep = null;

  /** @param {import("./viewer.js").GraphViewer} viewer What the controls act on. */
  constructor(viewer) {
    this.viewer = viewer;
    this.search = new Search(viewer);
    const views = Object.entries(VIEW_LABELS).map(([view, label], index) =>
      element(
        "button",
        { value: view, title: `${label} (${index + 1})`, onclick: () => viewer.setView(view) },
        label,
      ),
    );
    fill(this.#views, views);
    this.stepper = element(
      "div.mw-stepper",
      { hidden: "" },
      iconButton("previous", "Previous change (P)", () => viewer.stepChange(-1)),
      iconButton("next", "Next change (N)", () => viewer.stepChange(1)),
      this.#count,
    );
    const controls = element(
      "div.mw-bar",
      {},
      this.#views,
      this.#colourBy,
      this.search.element,
      element("button", { title: "Summary of the model (S)", onclick: () => viewer.summarise() }, "Summary"),
      this.#exportMenu(),
      iconButton("expand", "Full screen (F)", () => viewer.toggleFullScreen()),
    );
    const place = element("div.mw-bar.mw-place", {}, this.#trail, viewer.status.note, this.#timeline);
    this.element = element("div.mw-toolbar", {}, controls, place);
  }

  /** @param {string} view The one to show as chosen. */
  showView(view) {
    for (const button of this.#views.children) button.ariaPressed = button.value === view;
  }

  /**
   * @param {number} count How many places changed.
   * @param {number} current Which of them the user has stepped to, or -1.
   */
  showChanges(count, current) {
    if (!count) this.viewer.takeFocusFrom(this.stepper);
    this.stepper.hidden = !count;
    const [place, all] = [current + 1, count].map((number) => number.toLocaleString("en"));
    this.#count.textContent = current < 0 ? `${all} change${count > 1 ? "s" : ""}` : `${place} of ${all}`;
  }

  /** @param {{key: string, title: string}[]} trail The pages from the whole model down to this one. */
  showTrail(trail) {
    this.viewer.takeFocusFrom(this.#trail);
    const crumb = ({ title }, depth) =>
      depth === trail.length - 1
        ? element("span", { "aria-current": "page", title }, title)
        : element("button.mw-link", { onclick: () => this.viewer.goUp(depth), title }, title);
    fill(this.#trail, trail.map(crumb));
  }

  /**
   * @param {string[]} labels The recipe's steps.
   * @param {number | null} current The step on show, or null for all of them.
   * @param {(step: number | null) => void} choose Called with the user's choice.
   */
  showSteps(labels, current, choose) {
    const focused = this.#timeline.contains(document.activeElement);
    this.#steps = labels.length > 1 ? [null, ...labels.keys()] : [];
    this.#chooseStep = (step) => {
      this.showSteps(labels, step, choose);
      choose(step);
    };
    this.step = current;
    const button = (step) =>
      element(
        "button",
        {
          "aria-pressed": step === current,
          title: "Step with [ and ]",
          onclick: () => this.#chooseStep(step),
        },
        step === null ? "All steps" : `${step + 1}. ${labels[step]}`,
      );
    fill(this.#timeline, this.#steps.map(button));
    this.#timeline.hidden = !this.#steps.length;
    const chosen = this.#timeline.querySelector("[aria-pressed=true]");
    if (chosen) this.#timeline.scrollLeft = chosen.offsetLeft - this.#timeline.clientWidth / 2;
    if (focused) chosen?.focus();
  }

  /**
   * @param {[string, string][]} choices The name and label of each thing to colour by.
   * @param {string} current The name of the one on show.
   * @param {(name: string) => void} choose Called with the user's choice.
   */
  showColours(choices, current, choose) {
    fill(
      this.#colours,
      choices.map(([value, label]) => element("option", { value }, label)),
    );
    this.#colours.value = current;
    this.#colours.onchange = () => choose(this.#colours.value);
    this.#colourBy.hidden = choices.length < 2;
  }

  /** @param {number} direction 1 for the timeline's next step, -1 for the one before. */
  moveStep(direction) {
    const steps = this.#steps;
    if (steps.length) this.#chooseStep(steps.at((steps.indexOf(this.step) + direction) % steps.length));
  }

  #download(format) {
    const { view, trail, status, theme } = this.viewer;
    status.run(format, async (ask) => {
      const { key, title } = trail.at(-1);
      const href = URL.createObjectURL(new Blob([await ask("file", view, key, format, theme)]));
      element("a", { href, download: `${title.replace(/\.onnx$/i, "")}-${view}.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    });
  }

  #exportMenu() {
    const item = (format) =>
      element("button", { onclick: () => this.#download(format) }, format.toUpperCase());
    const items = element(
      "div",
      { hidden: "", onclick: () => this.viewer.focus() },
      this.viewer.source.formats.map(item),
    );
    const open = iconButton("download", "Export this picture", () => (items.hidden = !items.hidden));
    const menu = element("div.mw-menu", {}, open, items);
    // Safari gives no focus to a clicked button, so leaving is the surer sign.
    menu.onmouseleave = () => (items.hidden = true);
    items.addEventListener("click", menu.onmouseleave);
    return menu;
  }
}
