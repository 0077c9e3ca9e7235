import { afterPaint } from "./dom.js";

/** @typedef {import("./stage.js").Plan} Plan */

const FIGURES_A_FRAME = 40;

/**
 * Put a picture in a pane. A large one would take several frames, so what is out of sight follows the first.
 * @param {HTMLElement} pane Empty.
 * @param {string} svg From draw/svg.py, which has escaped all that comes from the model.
 * @param {Plan} plan Where its boxes are.
 * @param {import("./camera.js").Camera} camera In its place by the time of the next frame.
 */
export function paint(pane, svg, plan, camera) {
  // After the heading, a figure's own line alternates with that of its shapes.
  const lines = svg.split("\n");
  const shapes = lines.filter((_, at) => at && at % 2 === 0);
  pane.innerHTML = lines.map((line, at) => (at && at % 2 === 0 ? "</g>" : line)).join("") + "</svg>";
  const figures = [...pane.querySelectorAll("g[data-index]")].map((figure, at) => {
    const edge = figure.classList.contains("edge") && plan.edges[figure.dataset.index];
    const boxes = (edge ? [edge.tail, edge.head] : [figure.dataset.index]).map((index) => plan.boxes[index]);
    const markup = shapes[at].slice(0, shapes[at].lastIndexOf("</g>"));
    const show = () =>
      figure.insertAdjacentHTML("beforeend", edge ? withReach(markup) : halo(boxes[0]) + markup);
    return { show, top: Math.min(...boxes.map(({ y }) => y)), bottom: Math.max(...boxes.map(({ y }) => y)) };
  });
  if (plan.boxes.length <= 60) {
    for (const { show } of figures) show();
    return;
  }
  const showSome = () => {
    const distance = ({ top, bottom }) => Math.max(top - camera.y, camera.y - bottom);
    const reach = camera.pane().height / camera.zoom / 2 + 100;
    figures.sort((a, b) => distance(a) - distance(b));
    const inSight = figures.filter((figure) => distance(figure) < reach).length;
    for (const { show } of figures.splice(0, inSight || FIGURES_A_FRAME)) show();
    if (figures.length && pane.parentNode) afterPaint(() => requestAnimationFrame(showSome));
  };
  requestAnimationFrame(showSome);
}

/**
 * @param {string} edge Its shapes, of which the line is first.
 * @returns {string} With a wider line to click on.
 */
function withReach(edge) {
  return edge.replace(/^<path (d="[^"]*")[^>]*>/, '$&<path class="mw-reach" $1/>');
}

/**
 * @param {import("./stage.js").Box} box Any box.
 * @returns {string} A ring to highlight it with.
 */
function halo({ width, height, kind }) {
  const radius = ["node", "group"].includes(kind) ? 9 : 18;
  const place = `x="${-(width >> 1) - 4}" y="${-(height >> 1) - 4}" rx="${radius}"`;
  return `<rect class="mw-halo" ${place} width="${width + 8}" height="${height + 8}"/>`;
}
