/**
 * Give the page a stylesheet. anywidget's `_css` writes it again for each widget, which restyles the whole notebook.
 * @param {string} id Of its element.
 * @param {string} css Its text.
 */
export function addStylesheet(id, css) {
  const sheet =
    document.getElementById(id) ??
    document.head.appendChild(Object.assign(document.createElement("style"), { id }));
  if (sheet.textContent !== css) sheet.textContent = css;
}
