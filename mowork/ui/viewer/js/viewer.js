import { boundsOf } from "./camera.js";
import { element, fill, nameOf } from "./dom.js";
import { Inspector } from "./inspector.js";
import { pressKey } from "./keys.js";
import { Stage } from "./stage.js";
import { Toolbar } from "./toolbar.js";

/**
 * @typedef {object} Source Where answers come from: a kernel, or a packed file.
 * @property {(question: string, ...about: unknown[]) => Promise<unknown>} ask See answers.py.
 * @property {string[]} formats Those that it can export.
 */

/** What is on show and what is selected, and every way to change them. */
export class GraphViewer {
  view = "diff";
  trail = [];
  selection = [];
  #changes = [];
  #change = -1;
  #wanted = null;
  #journey = 0;
  #inspection = 0;
  #waiting = 0;
  #ownerBusy = false;
  #status = element("div.mw-status", { role: "status" });
  #error = element("div.mw-error", { role: "alert" });

  /**
   * @param {HTMLElement} host The element to build in.
   * @param {Source} source Where answers come from.
   * @param {{onSelect?: (selected: object) => void, onView?: (view: string) => void}} listeners For the owner.
   */
  constructor(host, source, listeners) {
    Object.assign(this, { source, listeners });
    this.inspector = new Inspector(this);
    this.stage = new Stage(this.inspector.element, (target, event) => this.#click(target, event));
    this.toolbar = new Toolbar(this);
    const body = element(
      "div.mw-body",
      {},
      this.stage.element,
      this.inspector.element,
      this.#status,
      this.#error,
    );
    const attributes = { "aria-busy": true, onkeydown: (event) => pressKey(this, event) };
    this.element = element("div.mw-viewer", attributes, this.toolbar.element, body);
    host.append(this.element);
  }

  /**
   * Show the source's present diff, and keep the camera on what the user was looking at.
   * @returns {Promise<void>} Done when it is on screen.
   */
  refresh() {
    const { stage, view } = this;
    this.toolbar.showView(view);
    if (this.#wanted) return this.jump(...this.#wanted);
    return this.#travel(async (ask) => {
      const known = new Set(this.#changes.flat());
      const main = await ask("picture", view, "main");
      await this.#loadChanges(ask);
      const anchor = stage.camera.touched || this.trail.length > 1 ? await this.#anchor(ask, main) : null;
      if (anchor) {
        const { x, y } = stage.camera;
        this.#draw(anchor.page === "main" ? main : await ask("picture", view, anchor.page));
        const [now] = stage.boxes([anchor.id]);
        stage.camera.touched = true;
        stage.camera.moveTo(x + now.x - anchor.box.x, y + now.y - anchor.box.y);
      } else {
        const unmoved = JSON.stringify(main.plan) === JSON.stringify(stage.plan);
        this.#draw(main);
        const fresh = this.#changes.find((ids) => !known.has(ids[0]) && stage.boxes(ids).length);
        if (unmoved) stage.camera.moveTo(stage.camera.x, stage.camera.y);
        else stage.open(stage.boxes(fresh ?? this.#changes[0] ?? []));
      }
      if (this.selection.length) this.select(this.selection, !this.inspector.element.hidden);
      else if (!this.inspector.element.hidden) this.#inspect(null);
    });
  }

  /** @param {string} view One of the four. */
  setView(view) {
    if (view === this.view) return;
    this.view = view;
    this.listeners.onView?.(view);
    this.refresh();
  }

  /**
   * @param {string[]} names Of nodes, in either model.
   * @returns {Promise<void>} Done when they are on screen.
   */
  reveal(names) {
    return this.jump(
      names.flatMap((name) => [`node:${name}`, `old-node:${name}`]),
      names.length === 1,
    );
  }

  /**
   * Go to the page that holds some boxes, and select them.
   * @param {string[]} ids The first that exists decides the page.
   * @param {boolean} [inspect] Whether to open the inspector on it.
   * @returns {Promise<void>} Done when they are on screen.
   */
  jump(ids, inspect = true) {
    const journey = this.#travel(async (ask) => {
      let pages = await ask("locate", this.view, ids);
      if (!Object.keys(pages).length && this.view !== "diff") {
        pages = await ask("locate", "diff", ids);
        this.listeners.onView?.((this.view = "diff"));
      }
      const found = ids.filter((id) => id in pages);
      const picture = await ask("picture", this.view, pages[found[0]] ?? "main");
      await this.#loadChanges(ask);
      const stays = picture.trail.at(-1).key === this.trail.at(-1)?.key;
      if (picture !== this.picture) this.#draw(picture);
      if (!stays || !found.length) this.stage.open([]);
      await this.select(found, inspect);
      const boxes = this.stage.boxes(found);
      if (boxes.length) this.stage.camera.frame(boundsOf(boxes), stays);
    });
    this.#wanted = [ids, inspect];
    return journey;
  }

  /**
   * @param {string[]} ids Of boxes or tensors.
   * @param {boolean} [inspect] Whether to open the inspector on the first.
   * @returns {Promise<void>} Done when the inspector is filled.
   */
  async select(ids, inspect = true) {
    this.selection = ids;
    this.stage.camera.touched ||= ids.length > 0;
    this.stage.highlight(ids);
    if (inspect && ids.length && !ids[0].startsWith("group:")) return this.#inspect(ids[0]);
    this.#inspection++;
    this.inspector.close();
    this.listeners.onSelect?.({});
  }

  dismiss() {
    this.focus();
    this.select([]);
  }

  summarise() {
    this.select([]);
    this.#inspect(null);
  }

  /** @param {number} direction 1 for the next change, -1 for the one before. */
  stepChange(direction) {
    const count = this.#changes.length;
    if (!count) return;
    this.#change = this.#change < 0 && direction < 0 ? count - 1 : (this.#change + direction + count) % count;
    this.jump(this.#changes[this.#change], !this.inspector.element.hidden);
  }

  /**
   * Move the selection to a neighbour.
   * @param {number} right -1, 0 or 1.
   * @param {number} down -1, 0 or 1.
   */
  walk(right, down) {
    const [from] = this.stage.boxes(this.selection);
    const box = from ? this.stage.neighbour(from, right, down) : this.stage.inSight()[0];
    if (box?.kind === "port") this.jump([box.id]);
    else if (box) this.#selectInSight(box);
  }

  openSelection() {
    const [box] = this.stage.boxes(this.selection);
    const page = box?.page ?? box?.rows?.find((row) => row?.page)?.page;
    if (page) this.#openPage(page, this.trail);
  }

  /** @param {number} depth Which of the breadcrumbs to go back to. */
  goUp(depth) {
    if (depth >= 0)
      this.#openPage(this.trail[depth].key, this.trail.slice(0, depth), this.trail[depth + 1].key);
  }

  /** @param {string} format One of the source's. */
  download(format) {
    this.attempt(async () => {
      const { key, title } = this.trail.at(-1);
      const href = URL.createObjectURL(new Blob([await this.source.ask("file", this.view, key, format)]));
      element("a", { href, download: `${title.replace(/\.onnx$/i, "")}-${this.view}.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    });
  }

  toggleFullScreen() {
    this.focus();
    this.attempt(() =>
      document.fullscreenElement ? document.exitFullscreen() : this.element.requestFullscreen(),
    );
  }

  focus() {
    this.stage.element.focus({ preventScroll: true });
  }

  /** @param {string} text What the owner is working on, or "" when it is done. */
  showBusy(text) {
    this.#ownerBusy = Boolean(text);
    this.#status.textContent = text;
    this.element.ariaBusy =
      this.#ownerBusy || this.#waiting > 0 || !(this.picture || this.#error.textContent);
  }

  /** @param {string} text What went wrong, or "" to clear it. */
  showError(text) {
    fill(this.#error, text);
    this.showBusy(this.#status.textContent);
  }

  /**
   * Run some work with the progress strip on, and put its failure into words.
   * @param {() => Promise<unknown>} work What to do.
   */
  async attempt(work) {
    this.#waiting++;
    this.showBusy(this.#status.textContent);
    try {
      await work();
    } catch (error) {
      if (error !== this) this.showError(error.message);
    }
    this.#waiting--;
    this.showBusy(this.#status.textContent);
  }

  /**
   * Work that changes the picture. A newer journey ends an older one at its next question.
   * @param {(ask: Source["ask"]) => Promise<void>} work What to do.
   */
  async #travel(work) {
    const journey = ++this.#journey;
    this.#wanted = null;
    const ask = async (...question) => {
      const answer = await this.source.ask(...question);
      if (journey !== this.#journey) throw this;
      return answer;
    };
    this.showError("");
    await this.attempt(() => work(ask));
    if (journey === this.#journey) this.#wanted = null;
  }

  async #loadChanges(ask) {
    const changes = await ask("changes", this.view);
    if (JSON.stringify(changes) !== JSON.stringify(this.#changes)) this.#change = -1;
    this.#changes = changes;
    this.toolbar.showChanges(changes.length, this.#change);
  }

  /**
   * The box to hold still: the selected one, else one in sight, and if possible one on the main page.
   * @param {Source["ask"]} ask For the new diff.
   * @param {import("./stage.js").Picture} main The new diff's main page.
   * @returns {Promise<object | undefined>} The old box, with its new id and page.
   */
  async #anchor(ask, main) {
    const inSight = this.stage.inSight();
    const selected = inSight.filter((box) => box.id === this.selection[0]);
    const forms = (box) => [box.id, box.id.replace(/^old-|^(?=node:)/, (old) => (old ? "" : "old-"))];
    const candidates = [...selected, ...inSight].flatMap((box) => forms(box).map((id) => ({ box, id })));
    const onMain = ({ id }) => main.plan.boxes.some((box) => box.id === id);
    const near = (selected.length || this.trail.length > 1 ? candidates.slice(0, 2) : candidates).find(
      onMain,
    );
    const pages = near
      ? { [near.id]: "main" }
      : await ask(
          "locate",
          this.view,
          candidates.map(({ id }) => id),
        );
    const anchor = candidates.find((candidate) => candidate.id in pages || onMain(candidate));
    if (anchor && anchor.box === selected[0]) this.selection = [anchor.id, ...this.selection.slice(1)];
    return anchor && { ...anchor, page: pages[anchor.id] ?? "main" };
  }

  #draw(picture, trail = picture.trail) {
    Object.assign(this, { picture, trail });
    this.stage.draw(picture);
    this.toolbar.showView(this.view);
    this.toolbar.showTrail(trail);
  }

  #openPage(key, above, cameFrom) {
    this.#travel(async (ask) => {
      const picture = await ask("picture", this.view, key);
      if (!picture) return;
      // A function has one page for all its callers, so the way back is the way that the user came.
      this.#draw(picture, [...above, picture.trail.at(-1)]);
      const leadsThere = (box) =>
        cameFrom && [box, ...(box.rows ?? [])].some((part) => part?.page === cameFrom);
      const boxes = this.stage.plan.boxes.filter(leadsThere).slice(0, 1);
      this.select(
        boxes.map((box) => box.id),
        false,
      );
      this.stage.open(boxes);
    });
  }

  #click(target, event) {
    this.focus();
    if (event.detail > 1) this.openSelection();
    else if (!target) this.select([]);
    else if (target.page) this.#openPage(target.page, this.trail);
    else if (target.kind === "port") this.jump([target.id]);
    else if (target.kind) this.#selectInSight(target);
    else this.select([target.id]);
  }

  async #selectInSight(box) {
    await this.select([box.id]);
    if (this.selection[0] === box.id && !this.stage.camera.sees(box)) this.stage.camera.frame(box, true);
  }

  /**
   * @param {string | null} id What to inspect; null for the summary.
   * @returns {Promise<void>} Done when the inspector is filled.
   */
  #inspect(id) {
    const inspection = ++this.#inspection;
    const ask = async (...question) => {
      const answer = await this.source.ask(...question);
      if (inspection !== this.#inspection) throw this;
      return answer;
    };
    return this.attempt(async () => {
      if (id === null) return this.inspector.showSummary(await ask("summary"));
      const [record] = await ask("records", [id]);
      if (!record) return this.select([]);
      if (record.names) {
        this.inspector.showTensor(record);
        return this.listeners.onSelect?.({ node: null, ...record.names });
      }
      const { inputs = [], outputs = [] } = record;
      const ids = [...outputs, ...inputs].map(([, tensor]) => tensor).concat(record.manual ?? []);
      const related = await ask("records", ids);
      this.inspector.showNode(record, new Map(ids.map((each, index) => [each, related[index]])));
      const names = outputs.length ? related[0].names : { before: null, after: null };
      this.listeners.onSelect?.({ node: nameOf(id), ...names });
    });
  }
}
