import { boundsOf, Camera } from "./camera.js";
import { element, fill, iconButton } from "./dom.js";
import { listenForGestures } from "./gestures.js";
import { Minimap } from "./minimap.js";
import { paint } from "./pane.js";

/** @typedef {{id?: string, page?: string}} Target Something to select, or a page to open. */
/** @typedef {import("./camera.js").Area & Target & {kind: string, mark?: string, rows?: Record<string, Target[]>}} Box */
/** @typedef {{width: number, height: number, boxes: Box[], edges: {ids: Record<string, string>, tail: number, head: number, auxiliary?: boolean}[]}} Plan */
/** @typedef {{trail: {key: string, title: string}[], panes: string[], legend: string | null, plan: Plan}} Picture */

/** The picture on screen: its panes, its camera and its highlights. */
export class Stage {
  /** @type {Plan} */
  plan = { width: 1, height: 1, boxes: [], edges: [] };
  #panes = element("div.mw-panes");
  /** The legend and the zoom buttons stand outside the stage, where they cover nothing. */
  legend = element("div.mw-legend");
  #selected = [];
  #start = null;
  #drawn = "";

  /**
   * @param {(figure: SVGElement | null, part: SVGElement) => void} clicked Called with the box or edge that was clicked.
   */
  constructor(clicked) {
    const pane = () => ({
      width: this.#panes.clientWidth / (this.#panes.childElementCount || 1),
      height: this.#panes.clientHeight,
    });
    this.camera = new Camera(pane, (glide) => this.#follow(glide));
    this.minimap = new Minimap(this.camera);
    this.zoom = element(
      "div.mw-zoom",
      {},
      iconButton("plus", "Zoom in (+, or Ctrl+wheel)", () => this.camera.zoomStep(1)),
      iconButton("minus", "Zoom out (−)", () => this.camera.zoomStep(-1)),
      iconButton("fit", "Show all (0)", () => this.camera.fit()),
    );
    const label = "Model graph. Arrow keys follow the edges, and Enter opens a group.";
    const attributes = { tabindex: 0, role: "application", "aria-label": label };
    this.element = element("div.mw-stage", attributes, this.minimap.element, this.#panes);
    listenForGestures(this.#panes, this.camera, ({ target }) =>
      clicked(target.closest("g[data-index]"), target),
    );
    // A notebook builds its outputs before it gives them a size.
    let size = pane();
    const resized = new ResizeObserver(() => {
      if (this.#start && !this.camera.touched) this.camera.open(this.#start);
      else this.#follow(false);
      // The inspector takes its room from the picture, and must not push out what it describes.
      const [box] = this.boxes(this.#selected);
      if (box && this.camera.sees(box, size)) this.camera.bringIn(box);
      size = pane();
    });
    resized.observe(this.#panes);
  }

  /** @param {Picture} picture What to show, in place of the last one. */
  draw({ panes, plan, legend }) {
    this.plan = this.camera.picture = plan;
    if (panes.join() + legend === this.#drawn) return;
    this.#drawn = panes.join() + legend;
    const shown = panes.map((svg, index) => {
      const pane = element(
        "div.mw-pane",
        panes.length > 1 ? { "data-side": ["before", "after"][index] } : {},
      );
      paint(pane, svg, plan, this.camera);
      return pane;
    });
    fill(this.#panes, shown);
    const figures = new Map(
      [...this.#panes.querySelectorAll("g.box")].map((box) => [box.dataset.index, box]),
    );
    this.minimap.draw(plan.boxes, (index) => figures.get(String(index)));
    this.legend.innerHTML = legend ?? "";
    this.#follow(false);
  }

  /** @param {Box[]} boxes Where to start; if empty, on the first change or else at the top. */
  open(boxes) {
    const all = this.plan.boxes;
    // An input may stand far from what reads it, with nothing around it.
    const inner = all.filter((box) => box.kind === "node" || box.kind === "group");
    const highest = inner.sort((a, b) => a.y - b.y)[0] ?? all[0];
    const top = all.find((box) => box.mark) ?? { x: highest?.x ?? 0, y: 0, width: 0, height: 0 };
    this.#start = boundsOf(boxes.length ? boxes : [top]);
    this.camera.open(this.#start);
  }

  /**
   * @param {string[]} ids Of boxes, here or on other pages.
   * @returns {Box[]} Those that are here. A port only points to its box.
   */
  boxes(ids) {
    return ids.flatMap((id) => this.plan.boxes.find((box) => box.id === id && box.kind !== "port") ?? []);
  }

  /** @returns {Box[]} The boxes in sight, those nearest the middle first. */
  inSight() {
    const distance = (box) => Math.hypot(box.x - this.camera.x, box.y - this.camera.y);
    const boxes = this.plan.boxes
      .filter((box) => box.kind !== "port")
      .sort((a, b) => distance(a) - distance(b));
    return boxes.filter((box, rank) => rank === 0 || this.camera.sees(box));
  }

  /** @param {string[]} ids The boxes or tensors to mark, with their producers and consumers. */
  highlight(ids) {
    this.#selected = ids;
    for (const pane of this.#panes.children) this.#highlightIn(pane, ids);
  }

  // Only by the pane's own edges: a node has other neighbours in the other model.
  #highlightIn(pane, ids) {
    const { boxes, edges } = this.plan;
    const chosen = new Set(this.boxes(ids));
    const roles = { box: new Map(), edge: new Map() };
    for (const figure of pane.querySelectorAll("g.edge")) {
      const index = Number(figure.dataset.index);
      const { ids: tensors, tail, head } = edges[index];
      const [into, outOf] = [chosen.has(boxes[head]), chosen.has(boxes[tail])];
      const itself = Object.values(tensors).some((id) => ids.includes(id));
      if (into || outOf || itself) roles.edge.set(index, itself ? "selected" : "near");
      if (into || itself) roles.box.set(tail, "producer");
      if (outOf || itself) roles.box.set(head, "consumer");
    }
    boxes.forEach((box, index) => chosen.has(box) && roles.box.set(index, "selected"));
    for (const figure of pane.querySelectorAll("g[data-index]")) {
      const role = roles[figure.classList[0]].get(Number(figure.dataset.index));
      for (const each of ["selected", "near", "producer", "consumer"])
        figure.classList.toggle(each, each === role);
    }
  }

  /**
   * @param {Box} from Where the selection is.
   * @param {number} right -1, 0 or 1.
   * @param {number} down -1, 0 or 1: up goes to a producer, and down to a consumer.
   * @returns {Box | undefined} The nearest box that way, along the data if there is any.
   */
  neighbour(from, right, down) {
    const { boxes, edges } = this.plan;
    const [near, far] = down > 0 ? ["tail", "head"] : ["head", "tail"];
    const own = edges.filter((edge) => boxes[edge[near]] === from);
    const data = own.filter((edge) => !edge.auxiliary);
    const candidates = down
      ? (data.length ? data : own).map((edge) => boxes[edge[far]])
      : boxes.filter((box) => (box.x - from.x) * right > from.width / 2);
    const cost = (box) => Math.abs(box.x - from.x) + 3 * Math.abs(box.y - from.y);
    return candidates.sort((a, b) => cost(a) - cost(b))[0];
  }

  /**
   * @param {SVGElement} figure A box or an edge.
   * @param {SVGElement} part The shape in it that was clicked.
   * @param {string} side The model that the figure shows.
   * @returns {Target} The edge's tensor, the row's weight or body, or else the box.
   */
  targetOf(figure, part, side) {
    // A page that is alike in both models may list one side only.
    const own = (bySide = {}) => bySide[side] ?? Object.values(bySide)[0];
    if (figure.classList.contains("edge")) return { id: own(this.plan.edges[figure.dataset.index].ids) };
    const box = this.plan.boxes[figure.dataset.index];
    return own(box.rows)?.[part.dataset.row] ?? box;
  }

  #follow(glide) {
    const { x, y, zoom } = this.camera;
    const { width, height } = this.camera.pane();
    const [left, top] = [width / 2 - x * zoom, height / 2 - y * zoom].map(Math.round);
    this.#panes.classList.toggle("mw-glide", glide);
    for (const pane of this.#panes.children) {
      pane.firstChild.style.transform = `translate(${left}px, ${top}px) scale(${zoom})`;
    }
    this.minimap.follow();
  }
}
