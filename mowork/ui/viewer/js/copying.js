import { copyOrSelect, element, fill, iconButton } from "./dom.js";

const MOST_COPIED = 60;
const ANY_CONSTANT = 1;

const isNodeId = (id) => /^(old-)?node:/.test(id);
const tensorsOf = (slots = []) => slots.map(([, id]) => id);

/**
 * The Python of a rewrite that finds these nodes. Its names are made here, so none comes from the model.
 * @param {object[]} nodes Their records, each with a `call` (see copying.py).
 * @returns {string} A cell that runs as it is.
 * @throws {Error} If they make no pattern, saying why.
 */
function patternCode(nodes) {
  const plain = nodes.find((node) => !node.call);
  if (plain) throw new Error(`A pattern cannot describe this ${plain.title}. Leave it out of the selection.`);
  const read = new Set(nodes.flatMap((node) => tensorsOf(node.inputs)));
  const ends = nodes.filter((node) => !tensorsOf(node.outputs).some((id) => read.has(id)));
  if (ends.length > 1)
    throw new Error(
      `A pattern ends in one node, and these end in ${ends.length}. Select the nodes that join them.`,
    );

  const counts = new Map();
  const fresh = (stem) => `${stem}${counts.set(stem, (counts.get(stem) ?? 0) + 1).get(stem)}`;
  const [variables, steps, names] = [[], [], new Map()];
  const variable = (stem, more = "") => {
    const name = fresh(stem);
    variables.push(`${name} = Variable("${name}"${more})`);
    return name;
  };
  const tensor = (id, kind) => {
    const source = nodes.find((node) => tensorsOf(node.outputs).includes(id));
    if (source)
      return (
        operation(source) + (source.outputs.length > 1 ? `[${tensorsOf(source.outputs).indexOf(id)}]` : "")
      );
    if (!names.has(id))
      names.set(id, kind === ANY_CONSTANT ? variable("c", ", constant=True") : variable("x"));
    return names.get(id);
  };
  const operation = (node) => {
    if (names.has(node)) return names.get(node);
    const { head, inputs, keywords = [], hasOthers } = node.call;
    const ids = tensorsOf(node.inputs);
    const operands = inputs.map((input) => {
      const id = input === "None" ? null : ids.shift();
      return typeof input === "string" ? input : tensor(id, input);
    });
    const others = hasOthers ? [`attributes=${variable("attributes")}`] : [];
    const stem = /^"[A-Za-z]+\w*"$/.test(head) ? head.match(/[A-Za-z]+/)[0].toLowerCase() : "node";
    names.set(node, node === ends[0] ? "pattern" : fresh(stem));
    steps.push(`${names.get(node)} = op(${[head, ...operands, ...keywords, ...others].join(", ")})`);
    return names.get(node);
  };
  operation(ends[0]);
  const body = [
    '"""Say here what the pattern equals."""',
    ...variables,
    ...steps,
    "replacement = pattern  # Write yours with op(...).",
    "return mowork.substitute(model, pattern, replacement)",
  ];
  const opening =
    "import mowork\nfrom mowork import Variable, op\n\n\n@mowork.rewrite\ndef my_pattern(model):\n";
  return opening + body.map((line) => `    ${line}\n`).join("");
}

/** Selecting several nodes with Shift, and copying them as a pattern. */
export class PatternCopier {
  element = element("div.mw-copier", { hidden: "" });
  #viewer;
  #ids = [];

  /** @param {import("./viewer.js").GraphViewer} viewer Whose selection it copies. */
  constructor(viewer) {
    this.#viewer = viewer;
    viewer.stage.element.append(this.element);
    viewer.stage.element.addEventListener("click", (event) => this.#extend(event), { capture: true });
  }

  /** @param {string[]} selection The viewer's. */
  follow(selection) {
    this.#ids = selection.filter(isNodeId);
    this.#viewer.takeFocusFrom(this.element);
    const count = this.#ids.length;
    const title = "Copy the Python of a rewrite that finds these nodes (c)";
    this.element.hidden = !count;
    fill(
      this.element,
      element("button.mw-link", { onclick: () => this.copy(), title }, "Copy as pattern"),
      element("span.mw-faint", {}, count > 1 ? `${count} nodes` : "Shift+click adds nodes"),
    );
  }

  async copy() {
    const [viewer, ids] = [this.#viewer, this.#ids];
    if (!ids.length) return;
    try {
      if (ids.length > MOST_COPIED) throw new Error(`Select at most ${MOST_COPIED} nodes for a pattern.`);
      // A change has nodes of both models, and it is the removed ones that a rewrite must find.
      const side = ids.some((id) => id.startsWith("old-")) ? "before" : viewer.sides[0];
      let nodes = (await viewer.source.ask("records", ids, side)).filter(Boolean);
      if (!nodes.length) nodes = (await viewer.source.ask("records", ids, "after")).filter(Boolean);
      if (!nodes.length) throw new Error(viewer.source.absent ?? "These nodes are no longer there.");
      if (ids === this.#ids) await this.#show(patternCode(nodes));
    } catch (error) {
      this.follow(ids);
      this.element.append(element("p", { role: "alert" }, error.message));
    }
  }

  async #show(code) {
    const listing = element("pre", { tabindex: 0 }, code);
    const status = element("span", { role: "status" });
    this.#viewer.takeFocusFrom(this.element);
    fill(
      this.element,
      status,
      iconButton("close", "Close the pattern", () => this.follow(this.#ids)),
      listing,
    );
    const next = (await copyOrSelect(listing)) ? "Copied. Run" : "Press Ctrl+C, and run";
    status.textContent = `${next} it in a cell to get a switch.`;
  }

  #extend(event) {
    const figure = (event.shiftKey || event.ctrlKey || event.metaKey) && event.target.closest("g.box");
    const box = figure && this.#viewer.stage.plan.boxes[figure.dataset.index];
    if (box?.kind !== "node") return;
    event.stopPropagation();
    const others = this.#ids.filter((id) => id !== box.id);
    const side = figure.closest(".mw-pane").dataset.side;
    this.#viewer.focus();
    this.#viewer.select(others.length < this.#ids.length ? others : [...others, box.id], false, side);
  }
}
