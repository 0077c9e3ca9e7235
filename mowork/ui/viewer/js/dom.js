/**
 * Build an element. Strings become text, never markup.
 * @param {string} selector A tag and its classes: "div.mw-row.mw-faint".
 * @param {Record<string, unknown>} [attributes] Those that start with "on" are listeners.
 * @param {...unknown} children Elements, strings or lists of them; falsy ones are left out.
 * @returns {HTMLElement} The element.
 */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  fill(made, ...children);
  return made;
}

/**
 * Replace an element's children.
 * @param {HTMLElement} parent The element.
 * @param {...unknown} children As for `element`.
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(3).filter(Boolean));
}

/**
 * Both sides, in order of preference.
 * @param {string} side "before" or "after".
 * @returns {string[]} That side, then the other.
 */
export function sidesFrom(side) {
  return side === "before" ? ["before", "after"] : ["after", "before"];
}

/** @param {() => void} action Called when the next frame is on screen. */
export function afterPaint(action) {
  requestAnimationFrame(() => setTimeout(action));
}

const ICONS = {
  previous: "M4 10l4-4 4 4",
  next: "M4 6l4 4 4-4",
  plus: "M3 8h10M8 3v10",
  minus: "M3 8h10",
  fit: "M2.5 2.5h11v11h-11zM6 6h4v4H6z",
  expand: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  download: "M8 2v8M4.500 7l3.500 3.500L11.500 7M3 13.500h10",
  close: "M4 4l8 8M12 4l-8 8",
};

/**
 * A button that shows only an icon.
 * @param {string} icon A key of ICONS.
 * @param {string} label For the tooltip and for screen readers.
 * @param {() => void} onclick What it does.
 * @returns {HTMLElement} The button.
 */
export function iconButton(icon, label, onclick) {
  const button = element("button.mw-icon", { title: label, "aria-label": label, onclick });
  button.innerHTML = `<svg viewBox="0 0 16 16"><path d="${ICONS[icon]}"/></svg>`;
  return button;
}

/**
 * The nearest number within bounds.
 * @param {number} value Any number.
 * @param {number} low The lower bound.
 * @param {number} high The upper bound.
 * @returns {number} The bounded number.
 */
export function clamp(value, low, high) {
  return Math.min(high, Math.max(low, value));
}

/**
 * Give the page a stylesheet. anywidget's `_css` writes it again for each widget, which restyles the whole notebook.
 * @param {string} id Of its element.
 * @param {string} css Its text.
 */
export function addStylesheet(id, css) {
  const sheet = document.getElementById(id) ?? document.head.appendChild(element("style", { id }));
  if (sheet.textContent !== css) sheet.textContent = css;
}

/**
 * Browsers offer no clipboard to a page that came over plain HTTP. There the text is selected instead.
 * @param {HTMLElement} listing What to copy.
 * @returns {Promise<boolean>} Whether it was copied.
 */
export async function copyOrSelect(listing) {
  try {
    await navigator.clipboard.writeText(listing.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(listing);
    return false;
  }
}

/**
 * @param {HTMLElement} frame What is to fill the screen, unless something does.
 * @returns {Promise<void>} Done when it has changed.
 */
export function toggleFullScreen(frame) {
  return document.fullscreenElement ? document.exitFullscreen() : frame.requestFullscreen();
}

/**
 * @param {string} text JSON, gzipped and then encoded as base64.
 * @returns {Promise<object>} What it holds.
 */
export function unpack(text) {
  const packed = new Blob([fromBase64(text.trim())]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/**
 * Decode base64.
 * @param {string} text The encoded bytes.
 * @returns {Uint8Array} The bytes.
 */
export function fromBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
}
