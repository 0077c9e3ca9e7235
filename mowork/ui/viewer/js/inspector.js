import { element, fill, iconButton, nameOf } from "./dom.js";

/** The panel on the right: a node, a tensor, or the summary of the models. */
export class Inspector {
  element = element("aside.mw-inspector", { hidden: "", "aria-label": "Inspector" });

  /** @param {import("./viewer.js").GraphViewer} viewer Asked for records, and told where to jump. */
  constructor(viewer) {
    this.viewer = viewer;
  }

  close() {
    this.element.hidden = true;
    fill(this.element);
  }

  /**
   * @param {object} node A node's record (see records.py).
   * @param {Map<string, object>} related The records of its tensors and of its manual.
   */
  showNode(node, related) {
    const tensors = (slots = [], isInput) =>
      slots.map(([slot, id]) => this.#slot(slot, related.get(id), isInput));
    const attributes = node.attributes?.map(([name, now, was]) => [
      name,
      [was && element("del", {}, was), now],
    ]);
    this.#show(
      [node.title, node.mark && element(`span.mw-tag.${node.mark}`, {}, node.mark)],
      element("p.mw-name", {}, nameOf(node.id)),
      node.details?.map((text) => element("p.mw-detail", {}, text)),
      factList(node.facts),
      section("Attributes", attributes && factList(attributes)),
      section("Inputs", ...tensors(node.inputs, true)),
      section("Outputs", ...tensors(node.outputs, false)),
      node.manual && manual(related.get(node.manual)),
    );
  }

  /** @param {object} tensor A tensor's record. */
  showTensor(tensor) {
    this.#show(
      tensor.title,
      element("p.mw-name", {}, nameOf(tensor.id)),
      this.#contents(tensor),
      section("Comes from", tensor.source && this.#jump(tensor.source, true)),
      section("Read by", ...(tensor.readers ?? []).map((reader) => this.#jump(reader, true))),
      tensor.more && element("p.mw-faint", {}, `and ${tensor.more} more`),
    );
  }

  /** @param {{causes: string[], tables: Record<string, string[][]>}} summary See summary.py. */
  showSummary({ causes, tables }) {
    const row = ([label, ...values]) =>
      element(
        new Set(values).size > 1 ? "tr.mw-differs" : "tr",
        {},
        element("th", {}, label),
        values.map((value) => element("td", {}, value)),
      );
    const two = tables.Size[0].length > 2;
    const heading = (title) =>
      element(
        "tr.mw-heading",
        {},
        [title, ...(two ? ["before", "after"] : [""])].map((text) => element("th", {}, text)),
      );
    this.#show(
      "Summary",
      section("What changed", ...causes.map((cause) => element("p.mw-detail", {}, cause))),
      element(
        "table",
        {},
        Object.entries(tables).map(([title, rows]) => [heading(title), rows.map(row)]),
      ),
    );
  }

  #show(title, ...content) {
    const close = iconButton("close", "Close (Esc)", () => this.viewer.dismiss());
    // The link that was followed is about to go, and the keyboard's place with it.
    if (this.element.contains(document.activeElement)) this.viewer.focus();
    fill(this.element, element("header", {}, element("strong", {}, title), close), content);
    this.element.hidden = false;
  }

  #slot(slot, tensor, isInput) {
    const ends = isInput ? [tensor.source].filter(Boolean) : (tensor.readers ?? []).slice(0, 8);
    const name = nameOf(tensor.id);
    const onclick = () =>
      ends.length === 1 ? this.viewer.jump([ends[0][0]]) : this.viewer.select([tensor.id]);
    return element(
      "div.mw-slot",
      {},
      element("b", {}, slot),
      element("button.mw-link", { onclick, title: name }, name),
      this.#contents(tensor),
      ends.length &&
        element(
          "p.mw-faint",
          {},
          isInput ? "from " : "to ",
          ends.map((end) => this.#jump(end, false)),
        ),
    );
  }

  #jump([id, label], named) {
    const attributes = { onclick: () => this.viewer.jump([id]), title: nameOf(id) };
    const button = element("button.mw-link", attributes, label);
    return named ? element("p", {}, button, element("span.mw-faint", {}, nameOf(id))) : button;
  }

  #contents(tensor) {
    const type = element(
      "p",
      {},
      tensor.was && element("del", {}, tensor.was),
      tensor.type ?? "type unknown",
    );
    const values = element("div.mw-values", {}, tensor.few && element("code", {}, tensor.few));
    if (tensor.values) {
      fill(values, element("p.mw-faint", {}, "Reading…"));
      this.viewer.source.ask("records", [tensor.values]).then(
        ([record]) => fill(values, record && weightStatistics(record)),
        (error) => fill(values, error.message),
      );
    }
    return [type, values];
  }
}

function section(title, ...content) {
  return content.some(Boolean) && element("section", {}, element("h4", {}, title), content);
}

function factList(facts) {
  return element(
    "div.mw-facts",
    {},
    facts.map(([label, value]) => [element("span.mw-faint", {}, label), element("span", {}, value)]),
  );
}

function weightStatistics({ facts, bars, note }) {
  const bar = (height) => element("i", { style: `height:${5 * height}%` });
  return [
    bars &&
      element("div.mw-bars", { title: "Histogram from min to max, on a square-root scale" }, bars.map(bar)),
    element(
      "p.mw-figures",
      {},
      facts.map(([label, value]) => element("span", {}, element("small", {}, label), value)),
    ),
    note && element("p.mw-faint", {}, note),
  ];
}

function manual({ title, text = "", terms = [] }) {
  const withCode = (prose) =>
    prose.split(/`+/).map((part, index) => (index % 2 ? element("code", {}, part) : part));
  const blocks = text
    .split(/```.*/)
    .map((block, index) =>
      index % 2
        ? element("pre", {}, block.replace(/^\n|\s+$/g, ""))
        : block.split(/\n\s*\n|\n(?=\s*[*-] )/).map((prose) => element("p", {}, withCode(prose))),
    );
  const meanings = terms.map(([term, meaning]) =>
    element("p", {}, element("b", {}, `${term} `), withCode(meaning)),
  );
  return element(
    "details.mw-manual",
    {},
    element("summary", {}, `Documentation: ${title}`),
    blocks,
    meanings,
  );
}
