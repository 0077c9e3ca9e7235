import { element, fill, iconButton, nameOf } from "./dom.js";
import { nodePanel, summaryPanel, tensorPanel } from "./panels.js";

/** The panel on the right: a node, a tensor, or the summary of the models. */
export class Inspector {
  element = element("aside.mw-inspector", { hidden: "", "aria-label": "Inspector" });
  #subject = null;

  /**
   * @param {import("./viewer.js").GraphViewer} viewer Asked for records, and told where to jump.
   * @param {(selected: object) => void} announce Told which node and tensor are on show.
   */
  constructor(viewer, announce) {
    Object.assign(this, { viewer, announce });
    // A link that is followed goes away, and the keyboard's place would go with it.
    this.element.onclick = ({ target }) => {
      if (target.closest(".mw-link")) viewer.focus();
    };
  }

  get isOpen() {
    return !this.element.hidden;
  }

  close() {
    this.viewer.status.run(this, () => {
      this.element.hidden = true;
      fill(this.element);
      this.announce({});
    });
  }

  showSummary() {
    this.viewer.status.run(this, async (ask) =>
      this.#show("summary", "Summary", summaryPanel(await ask("summary"))),
    );
  }

  /**
   * @param {string} id Of a node or a tensor.
   * @returns {Promise<void>} Done when the panel is filled.
   */
  inspect(id) {
    return this.viewer.status.run(this, async (ask) => {
      const [record] = await ask("records", [id]);
      if (!record) return this.viewer.select([]);
      if (record.names) {
        this.#show(id, record.title, tensorPanel(this.viewer, record));
        return this.announce({ node: null, ...record.names });
      }
      const { title, mark, inputs = [], outputs = [], manual = [] } = record;
      const ids = [...outputs, ...inputs].map(([, tensor]) => tensor).concat(manual);
      const related = await ask("records", ids);
      const panel = nodePanel(this.viewer, record, new Map(ids.map((each, index) => [each, related[index]])));
      this.#show(id, [title, mark && element(`span.mw-tag.${mark}`, {}, mark)], panel);
      this.announce({ node: nameOf(id), before: null, after: null, ...(outputs.length && related[0].names) });
    });
  }

  #show(subject, title, content) {
    const close = iconButton("close", "Close (Esc)", () => this.viewer.dismiss());
    fill(this.element, element("header", {}, element("strong", {}, title), close), content);
    this.element.hidden = false;
    if (subject !== this.#subject) this.element.scrollTop = 0;
    this.#subject = subject;
  }
}
