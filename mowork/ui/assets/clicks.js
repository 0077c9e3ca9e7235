import { copyOrSelect } from "../viewer/js/dom.js";

/**
 * Answer a click on a panel. Copying is done here; all else is for the host.
 * @param {MouseEvent} event Any click.
 * @param {(action: string, about: unknown[], target: HTMLElement) => void} handle Told of a `data-do` (see markup.py).
 */
export function answerClick(event, handle) {
  const target = event.target.closest("[data-do]");
  if (!target || target.type === "number") return;
  const [action, ...about] = JSON.parse(target.dataset.do);
  if (action === "copy") copy(target.parentElement.querySelector("pre"), target);
  else handle(action, target.type === "checkbox" ? [...about, target.checked] : about, target);
}

/**
 * @param {HTMLElement} code What to copy.
 * @param {HTMLElement} button Where to say so.
 */
async function copy(code, button) {
  button.textContent = (await copyOrSelect(code)) ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}
