import { element } from "./dom.js";

const SUPERSEDED = Symbol("superseded");

/** Work in progress and work that failed: the progress strip, a note for the toolbar, and errors over the picture. */
export class Status {
  note = element("div.mw-status", { role: "status" });
  error = element("div.mw-error", { role: "alert", onclick: () => this.showError("") });
  #running = 0;
  #started = false;
  #newest = new Map();

  /**
   * @param {HTMLElement} root Marked as busy while there is work.
   * @param {import("./viewer.js").Source} source Where answers come from.
   */
  constructor(root, source) {
    Object.assign(this, { root, source });
  }

  /** @param {string} text What the viewer's owner is working on, or "" when it is done. */
  showBusy(text) {
    this.note.textContent = text;
    this.#update();
  }

  /** @param {string} text What went wrong, or "" to clear it. */
  showError(text) {
    this.error.textContent = text;
    this.#started ||= Boolean(text);
    this.#update();
  }

  /**
   * Run some work, and put its failure into words. Newer work of its kind ends it at its next question.
   * @param {unknown} kind Any key.
   * @param {(ask: import("./viewer.js").Source["ask"]) => unknown} work What to do.
   */
  async run(kind, work) {
    this.#newest.set(kind, work);
    const ask = async (...question) => {
      const answer = await this.source.ask(...question);
      if (this.#newest.get(kind) !== work) throw SUPERSEDED;
      return answer;
    };
    this.#running++;
    this.#update();
    try {
      await work(ask);
    } catch (error) {
      if (error !== SUPERSEDED) this.showError(error.message);
    }
    this.#running--;
    this.#started ||= kind === "picture";
    this.#update();
  }

  #update() {
    this.root.ariaBusy = !this.#started || this.#running > 0 || Boolean(this.note.textContent);
  }
}
