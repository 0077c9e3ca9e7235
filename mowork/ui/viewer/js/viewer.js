import { findAnchor } from "./anchor.js";
import { boundsOf } from "./camera.js";
import { Changes } from "./changes.js";
import { PatternCopier } from "./copying.js";
import { element, sidesFrom, toggleFullScreen } from "./dom.js";
import { Inspector } from "./inspector.js";
import { pressKey } from "./keys.js";
import { Stage } from "./stage.js";
import { Status } from "./status.js";
import { Toolbar } from "./toolbar.js";

/**
 * @typedef {object} Source Where answers come from: a kernel, or a packed file.
 * @property {(question: string, ...about: unknown[]) => Promise<unknown>} ask See answers.py.
 * @property {string[]} formats Those that it can export.
 * @property {string} [absent] What to say of a page or a box that it does not have.
 */

const rowsOf = (box) => Object.values(box?.rows ?? {}).flat();

/** What is on show and what is selected, and every way to change them. */
export class GraphViewer {
  // With a tabindex, a click on any text in it keeps the keys from going to the notebook.
  element = element("div.mw-viewer", {
    tabindex: -1,
    "aria-busy": true,
    onkeydown: (event) => pressKey(this, event),
  });
  view = "diff";
  trail = [];
  selection = [];
  /** @type {?(role: string, names: object) => void} Set by an owner that can cut the model at a tensor. */
  onCut = null;
  /** The model in which the selection was last picked. */
  #picked = "after";
  #changes = new Changes();
  /** The selection, when it was last made to show the current change. */
  #changeSelection = null;
  #clicked = null;
  /** A jump that is under way. A new diff must not cut it short. */
  #jumping = null;

  /**
   * @param {HTMLElement} host The element to build in.
   * @param {Source} source Where answers come from.
   * @param {{onSelect?: (selected: object) => void, onView?: (view: string) => void, onPick?: () => void}} listeners
   *   For the owner. `onPick` is told only when the user chooses a node or a tensor.
   */
  constructor(host, source, { onSelect = () => {}, onView = () => {}, onPick = () => {} }) {
    Object.assign(this, { source, onView, onPick });
    this.status = new Status(this.element, source);
    this.inspector = new Inspector(this, onSelect);
    this.stage = new Stage((figure, part) => this.#click(figure, part));
    this.copier = new PatternCopier(this);
    this.toolbar = new Toolbar(this);
    const body = element("div.mw-body", {}, this.stage.element, this.inspector.element, this.status.error);
    body.addEventListener("click", (event) => this.#secondClick(event), { capture: true });
    const footer = element("div.mw-footer", {}, this.stage.zoom, this.stage.legend, this.toolbar.stepper);
    this.element.append(this.toolbar.element, body, footer);
    host.append(this.element);
  }

  /** @returns {string[]} The models that the view shows. The inspector and the search prefer the first. */
  get sides() {
    return ["before", "after"].includes(this.view) ? [this.view] : sidesFrom(this.#picked);
  }

  /** @returns {string} "light" or "dark", as on screen. */
  get theme() {
    const schemes = getComputedStyle(this.element).colorScheme.split(" ");
    const prefersDark = !schemes.includes("light") || matchMedia("(prefers-color-scheme: dark)").matches;
    return schemes.includes("dark") && prefersDark ? "dark" : "light";
  }

  /**
   * Show the source's present diff, and keep the camera on what the user was looking at.
   * @param {boolean} [isNewDiff] False if only the view is another.
   * @returns {Promise<void>} Done when it is on screen.
   */
  refresh(isNewDiff = true) {
    const { stage, view, inspector } = this;
    if (this.#jumping) return this.#navigate(this.#jumping, true);
    return this.#navigate(async (ask) => {
      const known = new Set(this.#changes.places.flat());
      const isFresh = (ids) => isNewDiff && !known.has(ids[0]);
      const isInSight = (ids) => stage.boxes(ids).some((box) => stage.camera.sees(box));
      const wasOnChange = this.selection === this.#changeSelection;
      const hasLeft = stage.boxes(this.selection).length > 0 && !isInSight(this.selection);
      const main = await ask("picture", view, "main");
      await this.#loadChanges(ask);
      const anchor = stage.camera.touched && (await findAnchor(this, ask, main));
      if (anchor) {
        this.#draw(await ask("picture", view, anchor.page));
        stage.camera.hold(anchor.box, stage.boxes([anchor.id])[0]);
        this.selection = this.selection.map((id) => (id === anchor.box.id ? anchor.id : id));
      } else await this.#openOnChange(ask, main, isFresh);
      if (wasOnChange) {
        const { current, isChosen } = this.#changes;
        this.selection = this.#changeSelection = (isChosen && current) || this.selection;
        if (this.selection === current && !hasLeft && !isInSight(current))
          return this.#goTo(ask, current, inspector.isOpen);
      }
      if (this.selection.length) await this.select(this.selection, inspector.isOpen);
      else if (inspector.isOpen) inspector.showSummary();
      if (anchor && anchor.id === this.selection[0]) stage.camera.bringIn(stage.boxes([anchor.id])[0]);
    });
  }

  /** Another model is coming: nothing on screen is worth holding on to. */
  forget() {
    this.select([]);
    this.#changes.moveTo(-1);
    this.stage.camera.touched = false;
  }

  /** @param {string} view One of the four. */
  setView(view) {
    if (view === this.view) return;
    this.#picked = view === "side-by-side" ? this.sides[0] : "after";
    this.onView((this.view = view));
    this.refresh(false);
  }

  /**
   * @param {string[]} names Of nodes, in either model.
   * @returns {Promise<void>} Done when they are on screen.
   */
  reveal(names) {
    return this.#navigate(async (ask) => {
      this.#picked = "after";
      const ids = names.flatMap((name) => [`node:${name}`, `old-node:${name}`]);
      if (await this.#goTo(ask, ids, names.length === 1)) return;
      // A Constant has no box of its own, but the index knows which boxes show it.
      const wanted = new Set(names);
      const index = [...(await ask("index", "after")), ...(await ask("index", "before"))];
      const rows = index.filter((row) => row.slice(3).some((name) => wanted.has(name)));
      await this.#goTo(
        ask,
        rows.map(([id]) => id),
        false,
      );
    }, true);
  }

  /**
   * Go to the page that holds some boxes, and select them.
   * @param {string[]} ids The first that exists decides the page.
   * @param {boolean} [inspect] Whether to open the inspector on it.
   * @param {string} [side] The model to inspect it in.
   */
  jump(ids, inspect = true, side = this.#picked) {
    this.#picked = side;
    this.#navigate(async (ask) => {
      if (!(await this.#goTo(ask, ids, inspect))) this.status.showError(this.source.absent ?? "");
    }, true);
  }

  /**
   * @param {string[]} ids Of boxes or tensors.
   * @param {boolean} [inspect] Whether to open the inspector on the first.
   * @param {string} [side] The model to inspect it in.
   */
  async select(ids, inspect = true, side = this.#picked) {
    this.#picked = side;
    this.selection = ids;
    this.stage.camera.touched ||= ids.length > 0;
    this.stage.highlight(ids);
    this.copier.follow(ids);
    if (inspect && ids.length && !ids[0].startsWith("group:"))
      await this.inspector.inspect(ids[0], this.sides[0]);
    else this.inspector.close();
  }

  dismiss() {
    this.focus();
    this.select([]);
  }

  summarise() {
    this.select([]);
    this.inspector.showSummary();
  }

  /** @param {number} direction 1 for the next change, -1 for the one before. */
  stepChange(direction) {
    if (!this.#changes.places.length) return;
    this.#changes.step(direction);
    this.#changeSelection = this.#changes.current;
    this.jump(this.#changeSelection, this.inspector.isOpen, this.#paneSide);
  }

  /**
   * Move the selection to a neighbour.
   * @param {number} right -1, 0 or 1.
   * @param {number} down -1, 0 or 1.
   */
  walk(right, down) {
    const [from] = this.stage.boxes(this.selection);
    const box = from ? this.stage.neighbour(from, right, down) : this.stage.inSight()[0];
    this.#picked = this.#paneSide;
    if (box) this.#choose(box);
  }

  openSelection() {
    const [box] = this.stage.boxes(this.selection);
    const page = box?.page ?? rowsOf(box).find((row) => row?.page)?.page;
    if (page) this.#openPage(page, this.trail);
  }

  /** @param {number} depth Which of the breadcrumbs to go back to. */
  goUp(depth) {
    if (depth >= 0)
      this.#openPage(this.trail[depth].key, this.trail.slice(0, depth), this.trail[depth + 1].key);
  }

  toggleFullScreen() {
    this.focus();
    // An owner marks what belongs on the screen with the graph: its switches and its verdict.
    const frame = this.element.closest(".mw-frame") ?? this.element;
    this.status.run("screen", () => toggleFullScreen(frame));
  }

  focus() {
    this.stage.element.focus({ preventScroll: true });
  }

  /** @param {HTMLElement} part It is about to go or be refilled, and the keyboard's place would go with it. */
  takeFocusFrom(part) {
    if (part.matches(":focus-within")) this.focus();
  }

  // The diff draws what both models have as it is after. Side by side stays in the pane last clicked.
  get #paneSide() {
    return this.view === "diff" ? "after" : this.sides[0];
  }

  async #navigate(work, isJump = false) {
    const attempt = (ask) => work(ask); // Tells this run from a later one of the same work.
    this.#jumping = isJump ? attempt : null;
    this.status.showError("");
    await this.status.run("picture", attempt);
    if (this.#jumping === attempt) this.#jumping = null;
  }

  // The newest change, or else the one already on show; on the main page if any is there.
  async #openOnChange(ask, main, isFresh) {
    const { stage, view } = this;
    const { places, current, isChosen } = this.#changes;
    const same = current ? [current] : [];
    const choices =
      [isChosen ? same : [], places.filter(isFresh), same, places].find((list) => list.length) ?? [];
    const onMain = new Set(main.plan.boxes.map((box) => box.id));
    const ids = choices.find((each) => onMain.has(each[0])) ?? choices[0] ?? [];
    // A view that lacks the current change does not end it.
    if (ids.length && isFresh(ids) && !isChosen) this.#changes.moveTo(places.indexOf(ids));
    const open = (picture) => {
      this.#draw(picture);
      stage.open(stage.boxes(ids));
    };
    const isDeep = ids.length && !onMain.has(ids[0]);
    if (!isDeep || !this.trail.length) open(main); // A busy kernel answers late, but has sent the main page.
    if (isDeep) open(await ask("picture", view, (await ask("locate", view, [ids[0]]))[ids[0]] ?? "main"));
  }

  async #goTo(ask, ids, inspect) {
    let [view, pages] = [this.view, await ask("locate", this.view, ids)];
    if (!Object.keys(pages).length) [view, pages] = ["diff", await ask("locate", "diff", ids)];
    const found = ids.filter((id) => id in pages);
    if (found.length && view !== this.view) this.onView((this.view = view));
    const here = this.trail.at(-1)?.key;
    const picture =
      (await ask("picture", this.view, pages[found[0]] ?? here ?? "main")) ??
      (await ask("picture", this.view, "main"));
    await this.#loadChanges(ask);
    const stays = picture.trail.at(-1).key === here;
    this.#draw(picture, stays ? this.trail : picture.trail);
    if (!stays) this.stage.open([]);
    await this.select(found.length === ids.length ? ids : found, inspect);
    const boxes = this.stage.boxes(found);
    if (boxes.length) this.stage.camera.frame(boundsOf(boxes), stays);
    return found.length > 0;
  }

  #openPage(key, above, cameFrom) {
    this.#navigate(async (ask) => {
      const picture = await ask("picture", this.view, key);
      if (!picture) return this.status.showError(this.source.absent ?? "");
      // A function has one page for all its callers, so the way back is the way that the user came.
      this.#draw(picture, [...above, picture.trail.at(-1)]);
      const leadsThere = (box) => [box, ...rowsOf(box)].some((part) => part?.page === cameFrom);
      const opener = cameFrom && this.stage.plan.boxes.find(leadsThere);
      this.select(opener ? [opener.id] : [], false);
      this.stage.open(opener ? [opener] : []);
      this.stage.camera.touched = true;
    });
  }

  async #loadChanges(ask) {
    await this.#changes.load(ask, this.view);
    const { places, index, isChosen } = this.#changes;
    this.toolbar.showChanges(places.length, isChosen ? index : -1);
  }

  #draw(picture, trail = picture.trail) {
    this.trail = trail;
    this.stage.draw(picture);
    this.toolbar.showView(this.view);
    this.toolbar.showTrail(trail);
  }

  // The first click may have moved the picture, or put the inspector under the pointer.
  #secondClick(event) {
    const first = this.#clicked;
    this.#clicked = null;
    if (event.detail < 2 || !first) return;
    event.stopPropagation();
    this.focus();
    if (first.kind === "node") this.openSelection();
  }

  #click(figure, part) {
    this.focus();
    const isRemoved = figure?.classList.contains("removed");
    this.#picked = part.closest(".mw-pane")?.dataset.side ?? (isRemoved ? "before" : this.#paneSide);
    const target = figure && this.stage.targetOf(figure, part, this.#picked);
    this.#clicked = target;
    if (target?.page) this.#openPage(target.page, this.trail);
    else if (target?.kind) this.#choose(target);
    else this.select(target ? [target.id] : []).then(() => target && this.onPick());
  }

  async #choose(box) {
    if (box.kind === "port") return this.jump([box.id]);
    await this.select([box.id]);
    if (!box.id.startsWith("group:")) this.onPick();
    if (this.selection[0] === box.id) this.stage.camera.bringIn(box);
  }
}
