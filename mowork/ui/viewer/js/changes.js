// A node keeps its name when a later step removes it.
const nameOf = (id) => id.replace(/^old-/, "");

/** The places that changed in the view on show, and which of them the user is at. */
export class Changes {
  /** @type {string[][]} The ids in each place. */
  places = [];
  /** The current place, or -1 if the view has none for it. */
  index = -1;
  /** Whether the user stepped there, or the viewer only opened on it. */
  isChosen = false;
  /** All that the current change has consisted of, in any view or step. The earliest decide. */
  #names = new Set();

  /** @returns {string[] | undefined} The ids in the current place. */
  get current() {
    return this.places[this.index];
  }

  /**
   * @param {number} index Of the new current place, or -1.
   * @param {boolean} [isChosen] Whether the user chose it.
   */
  moveTo(index, isChosen = false) {
    Object.assign(this, { index, isChosen });
    this.#names = new Set(this.current?.map(nameOf));
  }

  /** @param {number} direction 1 for the next change, -1 for the one before. */
  step(direction) {
    const count = this.places.length;
    const from = this.isChosen ? this.index : -1;
    this.moveTo((Math.max(from + direction, -1) + count) % count, true);
  }

  /**
   * Read a view's places, and find the current change among them.
   * @param {import("./viewer.js").Source["ask"]} ask For the present diff.
   * @param {string} view One of the four.
   */
  async load(ask, view) {
    const places = await ask("changes", view);
    // Only the diff knows that what Before shows as removed and After as added is one change.
    const joined = this.#names.size ? await ask("changes", "diff") : [];
    for (const id of joined[this.#find(joined)] ?? []) this.#names.add(nameOf(id));
    this.places = places;
    this.index = this.#find(places);
  }

  #find(places) {
    const at = new Map(places.flatMap((ids, index) => ids.map((id) => [nameOf(id), index])));
    return at.get([...this.#names].find((name) => at.has(name))) ?? -1;
  }
}
