import { unpack } from "./dom.js";
import { GraphViewer } from "./viewer.js";

/**
 * The answers of answers.py, looked up in one packed state.
 * @param {unknown[]} store What the states' numbers refer to.
 * @param {object} state See offline.py.
 * @param {HTMLElement} themed An element that has the viewer's colours.
 * @returns {Record<string, (...about: unknown[]) => unknown>} An answer for each question.
 */
function packedAnswers(store, state, themed) {
  const ofSide = (sides, side) => sides[side] ?? sides.after;
  const byId = (side) => {
    const facts = new Map(Object.entries(ofSide(state.facts, side)));
    const coloured = (record) =>
      facts.has(record.id) ? { ...record, facts: [...record.facts, ...facts.get(record.id)] } : record;
    return new Map(ofSide(store[state.records], side).map((at) => [store[at].id, coloured(store[at])]));
  };
  const records = { before: byId("before"), after: byId("after") };
  const held = (view) => (view in state.pictures ? view : "side-by-side");
  const picture = (view, key) => {
    const packed = store[state.pictures[held(view)][key]];
    if (!packed) return null;
    const svgs = packed.panes.map((lines) => lines.map((at) => store[at]).join("\n"));
    const panes = { before: [svgs[0]], "side-by-side": [svgs[0], svgs.at(-1)] }[view] ?? [svgs.at(-1)];
    return { trail: packed.trail, panes, legend: packed.legend, plan: store[packed.plan] };
  };
  return {
    picture,
    changes: (view) => store[state.changes[held(view)]],
    records: (ids, side) => ids.map((id) => records[side].get(id)),
    index: (side) => ofSide(store[state.index], side).map((at) => store[at]),
    summary: () => store[state.summary],
    locate(view, ids) {
      const wanted = new Set(ids);
      const found = Object.keys(state.pictures[held(view)]).flatMap((key) =>
        store[store[state.pictures[held(view)][key]].plan].boxes
          .filter((box) => !["port", "group"].includes(box.kind) && wanted.has(box.id))
          .map((box) => [box.id, key]),
      );
      return Object.fromEntries(found);
    },
    file(view, key, _format, theme) {
      // Each colour is defined as light-dark(LIGHT, DARK).
      const colour = (name) =>
        getComputedStyle(themed).getPropertyValue(name).match(/#\w+/g)[theme === "dark" ? 1 : 0];
      return wholeSvg(picture(view, key)).replace(
        /="var\((--mw-[\w-]+)\)"/g,
        (_, name) => `="${colour(name)}"`,
      );
    },
  };
}

/**
 * @param {import("./stage.js").Picture} picture Any picture.
 * @returns {string} Its panes in a row, under its legend and their titles.
 */
function wholeSvg({ panes, legend, plan }) {
  const [legendWidth, legendHeight] = legend
    ?.match(/viewBox="0 0 (\d+) (\d+)"/)
    .slice(1)
    .map(Number) ?? [0, 0];
  const top = legendHeight + (panes.length > 1 ? 32 : 0);
  const width = Math.max(plan.width * panes.length, legendWidth);
  const left = (width - plan.width * panes.length) / 2;
  const font = 'font-family="sans-serif" font-size="15" font-weight="bold" text-anchor="middle"';
  const title = (text) => `<text x="${plan.width / 2}" y="-6" ${font} fill="var(--mw-text)">${text}</text>`;
  const row = panes.map((svg, column) => {
    const heading = panes.length > 1 ? title(["Before", "After"][column]) : "";
    return `<g transform="translate(${left + column * plan.width},${top})">${svg}${heading}</g>`;
  });
  const size = `width="${width}" height="${top + plan.height}"`;
  const canvas = `<rect ${size} fill="var(--mw-canvas)"/>`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size}>${canvas}${legend ?? ""}${row.join("")}</svg>`;
}

/**
 * Build a viewer that needs no kernel, and show the first state.
 * @param {HTMLElement} host The element to build in.
 * @param {string} payload From `pack` in offline.py.
 * @param {{height?: number, state?: number, onSelect?: (selected: object) => void}} [options] All optional.
 * @returns {Promise<object>} With `show(state)`, `reveal(names)`, `setSteps(labels, onStep)` and `setColours`.
 */
export async function mountOffline(host, payload, { height, state = 0, onSelect } = {}) {
  const { store, states } = await unpack(payload);
  let answers;
  const source = {
    formats: ["svg"],
    absent: "The model is too large for a report to hold this part of it.",
    ask: async (question, ...about) => answers[question](...about),
  };
  const viewer = new GraphViewer(host, source, { onSelect });
  if (height) viewer.element.style.height = `${height}px`;
  const show = (index) => {
    answers = packedAnswers(store, store[states[index]], viewer.element);
    return viewer.refresh();
  };
  await show(state);
  return {
    show,
    reveal: (names) => viewer.reveal(names),
    setSteps: (labels, onStep) => viewer.toolbar.showSteps(labels, null, onStep),
    setColours: (choices, current, onChoice) => viewer.toolbar.showColours(choices, current, onChoice),
  };
}
