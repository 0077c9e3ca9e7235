/** @typedef {import("./stage.js").Plan} Plan */

/**
 * Give each edge a wider line to click on, and each box a ring to highlight.
 * @param {HTMLElement} pane Holds the picture.
 * @param {Plan} plan Where its boxes are.
 */
export function addHandles(pane, plan) {
  for (const line of pane.querySelectorAll("g.edge > path")) {
    line.insertAdjacentHTML("afterend", `<path class="mw-reach" d="${line.getAttribute("d")}"/>`);
  }
  for (const figure of pane.querySelectorAll("g.box")) {
    const { width, height, kind } = plan.boxes[figure.dataset.index];
    const radius = ["node", "group"].includes(kind) ? 9 : 18;
    const place = `x="${-(width >> 1) - 4}" y="${-(height >> 1) - 4}" rx="${radius}"`;
    const size = `width="${width + 8}" height="${height + 8}"`;
    figure.firstChild.insertAdjacentHTML("afterend", `<rect class="mw-halo" ${place} ${size}/>`);
  }
}

/**
 * Setting a large page's text takes several frames, so what is out of sight waits until after the first.
 * @param {HTMLElement} pane Holds a picture that has not been painted yet.
 * @param {Plan} plan Where its boxes are.
 * @param {import("./camera.js").Camera} camera In its place by the time of the next frame.
 */
export function paintNearFirst(pane, plan, camera) {
  const figures = [...pane.querySelectorAll("g[data-index]")];
  const held = new Map(figures.map((figure) => [figure, [...figure.children].slice(1)]));
  for (const figure of figures) figure.replaceChildren(figure.firstChild);
  const show = (figure) => figure.append(...held.get(figure).splice(0));
  requestAnimationFrame(() => {
    const reach = camera.pane().height / camera.zoom;
    const isNear = (index) => Math.abs(plan.boxes[index].y - camera.y) < reach;
    for (const figure of figures) {
      const edge = figure.classList.contains("edge") && plan.edges[figure.dataset.index];
      if (edge ? isNear(edge.tail) || isNear(edge.head) : isNear(figure.dataset.index)) show(figure);
    }
    setTimeout(() => figures.forEach(show), 40);
  });
}
