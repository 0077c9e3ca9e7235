import { element, fill } from "./dom.js";

/** @typedef {{viewer: import("./viewer.js").GraphViewer, side: string}} Context Where links lead, and in which model. */

const MOST_SLOTS = 60;
const CUTS = [
  ["inputs", "Start here", "Make this tensor an input"],
  ["outputs", "End here", "Make this tensor the only output"],
  ["add_outputs", "Add output", "Make this tensor a further output"],
];

/**
 * @param {Context} context Of the record.
 * @param {object} node A node's record (see records.py).
 * @param {Map<string, object>} related The records of its tensors and of its manual.
 * @returns {unknown[]} The panel's children.
 */
export function nodePanel(context, node, related) {
  const slots = (all = [], isInput) => [
    ...all.slice(0, MOST_SLOTS).map(([slot, id]) => slotRow(context, slot, related.get(id), isInput)),
    andMore(all.length - MOST_SLOTS),
  ];
  const attributes = node.attributes?.map(([name, now, was]) => [
    name,
    [was && element("del", {}, was), now],
  ]);
  return [
    fullName(node.name),
    changeList(node.details),
    factList(node.facts),
    section("Attributes", [attributes && factList(attributes)]),
    section("Inputs", slots(node.inputs, true)),
    section("Outputs", slots(node.outputs, false)),
    node.manual && operatorManual(related.get(node.manual)),
  ];
}

/**
 * @param {Context} context Of the record.
 * @param {object} tensor A tensor's record (see records.py).
 * @returns {unknown[]} The panel's children.
 */
export function tensorPanel(context, tensor) {
  const row = (end) => element("p", {}, jumpLink(context, end), element("span.mw-faint", {}, end[2]));
  return [
    fullName(tensor.name),
    changeList(tensor.details),
    tensorContents(context, tensor),
    section("Comes from", [tensor.source && row(tensor.source)]),
    section("Read by", [...(tensor.readers ?? []).map(row), andMore(tensor.more)]),
    section("Cut", [context.viewer.onCut && tensor.can_cut && cutButtons(context.viewer, tensor.names)]),
  ];
}

/**
 * @param {{causes: string[], tables: Record<string, string[][]>}} summary See summary.py.
 * @returns {unknown[]} The panel's children.
 */
export function summaryPanel({ causes, tables }) {
  const cells = (tag, texts) => texts.map((text) => element(tag, {}, text));
  const row = ([label, ...values]) => {
    const [now, was] = new Set(values.toReversed());
    const stacked = element("td", { colspan: 2 }, was && element("del", {}, was), now);
    const long = values.some((value) => value.length > 13);
    return element(
      was ? "tr.mw-differs" : "tr",
      {},
      cells("th", [label]),
      long ? stacked : cells("td", values),
    );
  };
  const columns = tables.Size[0].length > 2 ? ["before", "after"] : [""];
  const heading = (title) => element("tr.mw-titles", {}, cells("th", [title, ...columns]));
  const rows = Object.entries(tables).map(([title, entries]) => [heading(title), entries.map(row)]);
  return [section("What changed", changeList(causes)), element("table", {}, rows)];
}

function cutButtons(viewer, names) {
  const button = ([role, label, title]) =>
    element("button", { title, onclick: () => viewer.onCut(role, names) }, label);
  return element("p.mw-cuts", {}, CUTS.map(button));
}

function section(title, rows) {
  return rows.some(Boolean) && element("section", {}, element("h4", {}, title), rows);
}

function changeList(changes = []) {
  return changes.map((text) => element("p.mw-detail", {}, text));
}

function andMore(count) {
  return count > 0 && element("p.mw-faint", {}, `and ${count} more`);
}

function factList(facts = []) {
  const cells = facts.map(([label, value]) => [
    element("span.mw-faint", {}, label),
    element("span", {}, value),
  ]);
  return element("div.mw-facts", {}, cells);
}

function jumpLink({ viewer, side }, [id, label, name]) {
  return element("button.mw-link", { onclick: () => viewer.jump([id], true, side), title: name }, label);
}

function slotRow(context, slot, tensor, isInput) {
  const ends = isInput ? [tensor.source].filter(Boolean) : (tensor.readers ?? []).slice(0, 8);
  const links = ends.map((end) => jumpLink(context, end));
  const { id, name } = tensor;
  const onclick = () =>
    links.length === 1 ? links[0].click() : context.viewer.select([id], true, context.side);
  return element(
    "div.mw-slot",
    {},
    element("b", {}, slot),
    element("button.mw-link", { onclick, title: name }, element("bdi", {}, name)),
    tensorContents(context, tensor),
    links.length && element("p.mw-faint", {}, isInput ? "from " : "to ", links),
  );
}

function tensorContents({ viewer, side }, tensor) {
  const type = element("p", {}, tensor.was && element("del", {}, tensor.was), tensor.type ?? "type unknown");
  const few = sideRows(tensor.few ?? {}, side, (text) => element("td", {}, element("code", {}, text)));
  const values = element("div", {}, tensor.few && element("table.mw-few", {}, few));
  if (tensor.values) {
    fill(values, element("p.mw-faint", {}, "Reading…"));
    viewer.source.ask("records", [tensor.values], side).then(
      ([record]) => fill(values, record && weightStatistics(record, side)),
      (error) => fill(values, error.message),
    );
  }
  return [type, tensor.on_sample && element("p.mw-faint", {}, `${tensor.on_sample} on the sample`), values];
}

// One row for a weight that is the same in both models; else one for each, with the inspected side stressed.
function sideRows(bySide, side, cells) {
  const rows = Object.entries(bySide);
  return rows.map(([each, values]) =>
    rows.length > 1
      ? element(each === side ? "tr" : "tr.mw-faint", {}, element(`th.mw-${each}`, {}, each), cells(values))
      : element("tr", {}, cells(values)),
  );
}

function weightStatistics({ figures = {}, bars, sampled }, side) {
  const labels = [...new Set(Object.values(figures).flatMap(Object.keys))];
  const heading = labels.map((label) => element("th", {}, label));
  const rows = sideRows(figures, side, (own) => labels.map((label) => element("td", {}, own[label] ?? "–")));
  return [
    bars && histogram(bars),
    element("table.mw-figures", {}, element("tr.mw-faint", {}, heading), rows),
    sampled && element("p.mw-faint", {}, "From an even sample of its values."),
  ];
}

function histogram(bars) {
  const sides = Object.entries(bars);
  const path = ([side, heights]) => {
    const outline = heights.map((height) => `V${100 - height}h1`).join("");
    return `<path class="${sides.length > 1 ? side : "both"}" d="M0 100${outline}V100"/>`;
  };
  const figure = element("div.mw-bars", { title: "From min to max, on a square-root scale" });
  const box = `viewBox="0 0 ${sides[0][1].length} 100" preserveAspectRatio="none"`;
  figure.innerHTML = `<svg ${box} role="img" aria-label="Histogram">${sides.map(path).join("")}</svg>`;
  return figure;
}

function operatorManual({ title, text = "", terms = [] }) {
  const withCode = (prose) =>
    prose.split(/`+/).map((part, index) => (index % 2 ? element("code", {}, part) : part));
  const paragraphs = (block) =>
    block.split(/\n\s*\n|\n(?=\s*[*-] )/).map((prose) => element("p", {}, withCode(prose)));
  const listing = (block) => element("pre", {}, block.replace(/^\n|\s+$/g, ""));
  const blocks = text.split(/```.*/).map((block, index) => (index % 2 ? listing : paragraphs)(block));
  const meaning = ([term, prose]) => element("p", {}, element("b", {}, `${term} `), withCode(prose));
  return element(
    "details.mw-manual",
    {},
    element("summary", {}, `Documentation: ${title}`),
    blocks,
    terms.map(meaning),
  );
}

/**
 * A name that wraps between its words.
 * @param {string} [name] A node's or a tensor's. An opset has none.
 * @returns {HTMLElement} A paragraph.
 */
function fullName(name) {
  const words = (name ?? "").split(/(?<=[/_.])|(?<=[a-z])(?=[A-Z])/);
  return element("p.mw-name", {}, ...words.flatMap((word) => [word, element("wbr")]));
}
