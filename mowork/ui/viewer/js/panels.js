import { element, fill, nameOf } from "./dom.js";

/** @typedef {import("./viewer.js").GraphViewer} GraphViewer */

const MOST_SLOTS = 60;

/**
 * @param {GraphViewer} viewer Told where to jump.
 * @param {object} node A node's record (see records.py).
 * @param {Map<string, object>} related The records of its tensors and of its manual.
 * @returns {unknown[]} The panel's children.
 */
export function nodePanel(viewer, node, related) {
  const slots = (all = [], isInput) => [
    ...all.slice(0, MOST_SLOTS).map(([slot, id]) => slotRow(viewer, slot, related.get(id), isInput)),
    andMore(all.length - MOST_SLOTS),
  ];
  const attributes = node.attributes?.map(([name, now, was]) => [
    name,
    [was && element("del", {}, was), now],
  ]);
  return [
    element("p.mw-name", {}, nameOf(node.id)),
    node.details?.map((text) => element("p.mw-detail", {}, text)),
    factList(node.facts),
    section("Attributes", [attributes && factList(attributes)]),
    section("Inputs", slots(node.inputs, true)),
    section("Outputs", slots(node.outputs, false)),
    node.manual && operatorManual(related.get(node.manual)),
  ];
}

/**
 * @param {GraphViewer} viewer Told where to jump.
 * @param {object} tensor A tensor's record (see records.py).
 * @returns {unknown[]} The panel's children.
 */
export function tensorPanel(viewer, tensor) {
  const row = (end) => element("p", {}, jumpLink(viewer, end), element("span.mw-faint", {}, nameOf(end[0])));
  return [
    element("p.mw-name", {}, nameOf(tensor.id)),
    tensorContents(viewer, tensor),
    section("Comes from", [tensor.source && row(tensor.source)]),
    section("Read by", [...(tensor.readers ?? []).map(row), andMore(tensor.more)]),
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
  const heading = (title) => element("tr.mw-heading", {}, cells("th", [title, ...columns]));
  const rows = Object.entries(tables).map(([title, entries]) => [heading(title), entries.map(row)]);
  return [section("What changed", cells("p.mw-detail", causes)), element("table", {}, rows)];
}

function section(title, rows) {
  return rows.some(Boolean) && element("section", {}, element("h4", {}, title), rows);
}

function andMore(count) {
  return count > 0 && element("p.mw-faint", {}, `and ${count} more`);
}

function factList(facts) {
  const cells = facts.map(([label, value]) => [
    element("span.mw-faint", {}, label),
    element("span", {}, value),
  ]);
  return element("div.mw-facts", {}, cells);
}

function jumpLink(viewer, [id, label]) {
  return element("button.mw-link", { onclick: () => viewer.jump([id]), title: nameOf(id) }, label);
}

function slotRow(viewer, slot, tensor, isInput) {
  const ends = isInput ? [tensor.source].filter(Boolean) : (tensor.readers ?? []).slice(0, 8);
  const links = ends.map((end) => jumpLink(viewer, end));
  const name = nameOf(tensor.id);
  const onclick = () => (links.length === 1 ? links[0].click() : viewer.select([tensor.id]));
  return element(
    "div.mw-slot",
    {},
    element("b", {}, slot),
    element("button.mw-link", { onclick, title: name }, element("bdi", {}, name)),
    tensorContents(viewer, tensor),
    links.length && element("p.mw-faint", {}, isInput ? "from " : "to ", links),
  );
}

function tensorContents(viewer, tensor) {
  const type = element("p", {}, tensor.was && element("del", {}, tensor.was), tensor.type ?? "type unknown");
  const values = element("div", {}, tensor.few && element("code", {}, tensor.few));
  if (tensor.values) {
    fill(values, element("p.mw-faint", {}, "Reading…"));
    viewer.source.ask("records", [tensor.values]).then(
      ([record]) => fill(values, record && weightStatistics(record)),
      (error) => fill(values, error.message),
    );
  }
  return [type, values];
}

function weightStatistics({ facts, bars, note }) {
  const bar = (height) => element("i", { style: `height:${5 * height}%` });
  const figure = ([label, value]) => element("span", {}, element("small", {}, label), value);
  return [
    bars && element("div.mw-bars", { title: "From min to max, on a square-root scale" }, bars.map(bar)),
    element("p.mw-figures", {}, facts.map(figure)),
    note && element("p.mw-faint", {}, note),
  ];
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
