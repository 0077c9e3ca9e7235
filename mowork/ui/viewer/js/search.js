import { clamp, element, fill } from "./dom.js";

const ROWS_AT_ONCE = 100;

/**
 * The rows in which every word of a query occurs: whole matches first, and operators before names.
 * @param {string[][]} index Each row holds a side, an id, a title, an operator, a name and further names.
 * @param {string} query What the user typed.
 * @returns {{side: string, id: string, title: string, text: string}[]} One for each id; `text` is the name that matched.
 */
function searchIndex(index, query) {
  const whole = query.toLowerCase();
  const words = whole.split(/\s+/);
  const ranks = [[], [], [], [], [], []];
  for (const [side, id, ...names] of index) {
    const lower = names.map((name) => name.toLowerCase());
    if (!words.every((word) => lower.some((name) => name.includes(word)))) continue;
    const exact = lower.indexOf(whole);
    const at = exact < 0 ? lower.findIndex((name) => name.includes(words[0])) : exact;
    ranks[(exact < 0 ? 3 : 0) + clamp(at - 1, 0, 2)].push({
      side,
      id,
      title: names[0],
      text: names[Math.max(at, 2)],
    });
  }
  const listed = new Set();
  return ranks.flat().filter(({ id }) => !listed.has(id) && listed.add(id));
}

/** The search box, which looks into every group and body. */
export class Search {
  #list = element("div.mw-results", {
    role: "listbox",
    hidden: "",
    onmousedown: (event) => event.preventDefault(),
    onscroll: () => this.#extend(),
  });
  // Gives the next rows. Thousands at once would hold up the typing.
  #nextRows = () => [];
  #results = Promise.resolve();
  input = element("input", {
    type: "search",
    placeholder: "Find a node, operator or tensor",
    "aria-label": "Find a node, operator or tensor (Ctrl+F)",
    spellcheck: "false",
    oninput: () => this.#update(),
    onfocus: () => this.#update(),
    onblur: () => (this.#list.hidden = true),
    onkeydown: (event) => this.#press(event),
  });
  element = element("div.mw-search", {}, this.input, this.#list);

  /** @param {import("./viewer.js").GraphViewer} viewer Asked for the index, and told where to jump. */
  constructor(viewer) {
    this.viewer = viewer;
  }

  #update() {
    this.#results = this.viewer.status.run(this, async (ask) => {
      const sides = this.viewer.view === "diff" ? ["after", "before"] : this.viewer.sides;
      const rowsOn = async (side) => (await ask("index", side)).map((row) => [side, ...row]);
      const index = (await Promise.all(sides.map(rowsOn))).flat();
      const query = this.input.value.trim();
      const found = query ? searchIndex(index, query) : [];
      const option = ({ side, id, title, text }, rank) =>
        element(
          "div",
          { role: "option", "aria-selected": rank === 0, title: text, onclick: () => this.#choose(id, side) },
          element(id.startsWith("old-") ? "del" : "b", {}, title),
          element("span", {}, element("bdi", {}, text)),
        );
      const count = element(
        "p.mw-faint",
        {},
        found.length ? `${found.length} found` : "Nothing has that name",
      );
      const waiting = [...found.entries()];
      this.#nextRows = () => waiting.splice(0, ROWS_AT_ONCE).map(([rank, hit]) => option(hit, rank));
      fill(this.#list, count, this.#nextRows());
      this.#list.scrollTop = 0;
      this.#list.hidden = !query || !this.input.matches(":focus");
    });
  }

  #extend() {
    const { scrollTop, scrollHeight, clientHeight } = this.#list;
    if (scrollHeight - scrollTop < 3 * clientHeight) this.#list.append(...this.#nextRows());
  }

  #choose(id, side) {
    this.viewer.focus();
    this.viewer.jump([id], true, side);
  }

  #press(event) {
    const current = () => this.#list.querySelector("[aria-selected=true]");
    const next = { ArrowDown: current()?.nextSibling, ArrowUp: current()?.previousSibling };
    if (event.key === "Enter") this.#results.then(() => current()?.click());
    else if (event.key === "Escape") this.viewer.focus();
    else if (!(event.key in next)) return;
    if (next[event.key]?.role === "option") {
      current().ariaSelected = false;
      next[event.key].ariaSelected = true;
      next[event.key].scrollIntoView({ block: "nearest" });
    }
    event.preventDefault();
    event.stopPropagation();
  }
}
