import { element, fill } from "./dom.js";

const SUPERSEDED = Symbol("superseded");

/** Work in progress and work that failed: the progress strip, a note for the toolbar, and errors over the picture. */
export class Status {
  #work = element("span", { role: "status" });
  #seconds = element("span");
  #stop = element("button.mw-link", {}, "Stop");
  note = element("div.mw-status", { hidden: "" }, this.#work, this.#seconds, this.#stop);
  error = element("div.mw-error", { role: "alert", onclick: () => this.showError("") });
  #running = 0;
  #started = false;
  #isPending = false;
  #label = "";
  #clock = null;
  #newest = new Map();

  /**
   * @param {HTMLElement} root Marked as busy while there is work.
   * @param {import("./viewer.js").Source} source Where answers come from.
   */
  constructor(root, source) {
    Object.assign(this, { root, source });
  }

  /** @param {boolean} isPending Whether the owner is about to send a picture. */
  expectPicture(isPending) {
    this.#isPending = isPending;
    this.#update();
  }

  /**
   * @param {string[]} work The owner's slow work and how far it is, or nothing.
   * @param {() => void} stop Ends it.
   */
  showWork(work, stop) {
    const [label = "", count = ""] = work;
    fill(this.#work, `${label} ${count}`.trim());
    this.note.hidden = !label;
    this.#stop.onclick = stop;
    if (label !== this.#label) this.#restartClock(Boolean(label));
    this.#label = label;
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

  // Much work cannot count its steps. Its time at least shows that it goes on.
  #restartClock(isRunning) {
    const start = Date.now();
    clearInterval(this.#clock);
    fill(this.#seconds);
    const tick = () => {
      fill(this.#seconds, `${Math.round((Date.now() - start) / 1000)} s`);
      if (!this.note.isConnected) clearInterval(this.#clock);
    };
    if (isRunning) this.#clock = setInterval(tick, 1000);
  }

  #update() {
    this.root.ariaBusy = !this.#started || this.#running > 0 || this.#isPending || Boolean(this.#label);
  }
}
