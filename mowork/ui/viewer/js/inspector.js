import { element, fill, iconButton, sidesFrom } from "./dom.js";
import { nodePanel, summaryPanel, tensorPanel } from "./panels.js";

/** The panel on the right: a node, a tensor, or the summary of the models. */
export class Inspector {
  element = element("aside.mw-inspector", { hidden: "", "aria-label": "Inspector" });
  /** True from the request on, so that a new picture does not close a panel that is still loading. */
  isOpen = false;
  #subject = null;

  /**
   * @param {import("./viewer.js").GraphViewer} viewer Asked for records, and told where to jump.
   * @param {(selected: object) => void} announce Told which node and tensor are on show.
   */
  constructor(viewer, announce) {
    Object.assign(this, { viewer, announce });
  }

  close() {
    this.isOpen = false;
    this.viewer.status.run(this, () => {
      this.viewer.takeFocusFrom(this.element);
      this.element.hidden = true;
      fill(this.element);
      this.announce({});
    });
  }

  showSummary() {
    this.isOpen = true;
    this.viewer.status.run(this, async (ask) =>
      this.#show("summary", "Summary", summaryPanel(await ask("summary"))),
    );
  }

  /**
   * @param {string} id Of a node or a tensor.
   * @param {string} wanted The model to describe it in, unless only the other has it.
   * @returns {Promise<void>} Done when the panel is filled.
   */
  inspect(id, wanted) {
    this.isOpen = true;
    return this.viewer.status.run(this, async (ask) => {
      for (const side of sidesFrom(wanted)) {
        const [record] = await ask("records", [id], side);
        if (record) return this.#describe(ask, record, side);
      }
      return this.viewer.select([]);
    });
  }

  async #describe(ask, record, side) {
    const { viewer } = this;
    const { id, title, mark, inputs = [], outputs = [], manual = [] } = record;
    const heading = [
      title,
      mark && element(`span.mw-tag.${mark}`, {}, mark),
      (mark || side === "before") && element("small.mw-side", {}, side),
    ];
    if (record.names) {
      this.#show(id, heading, tensorPanel({ viewer, side }, record));
      return this.announce({ node: null, ...record.names });
    }
    const ids = [...outputs, ...inputs].map(([, tensor]) => tensor).concat(manual);
    const related = await ask("records", ids, side);
    const byId = new Map(ids.map((each, index) => [each, related[index]]));
    this.#show(id, heading, nodePanel({ viewer, side }, record, byId));
    const names = outputs.length && related[0].names;
    this.announce({ node: record.name ?? null, before: null, after: null, ...names });
  }

  #show(subject, title, content) {
    const close = iconButton("close", "Close (Esc)", () => this.viewer.dismiss());
    this.viewer.takeFocusFrom(this.element);
    fill(
      this.element,
      element("header", {}, element("strong", {}, title), close),
      element("div.mw-record", {}, content),
    );
    this.element.hidden = false;
    if (subject !== this.#subject) this.element.scrollTop = 0;
    this.#subject = subject;
  }
}
