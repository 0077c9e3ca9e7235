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
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers offer no clipboard to a page that came over plain HTTP.
    getSelection().selectAllChildren(code);
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}
