/**
 * Drag to pan, and pinch or Ctrl+wheel to zoom. The plain wheel belongs to the page, except from a
 * click on the graph until the pointer leaves it, and even then at the graph's ends.
 * @param {HTMLElement} surface The element that holds the panes.
 * @param {import("./camera.js").Camera} camera What the gestures move.
 * @param {(event: MouseEvent) => void} clicked Called for a click that ends no drag.
 */
export function listenForGestures(surface, camera, clicked) {
  const pointers = new Map();
  let travelled = 0;
  let engaged = false;

  surface.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
    travelled = 0;
    engaged = true;
  });
  surface.addEventListener("pointermove", (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const now = { x: event.clientX, y: event.clientY };
    travelled += Math.hypot(now.x - last.x, now.y - last.y);
    if (travelled < 4) return;
    surface.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, now);
    const other = [...pointers.values()].find((pointer) => pointer !== now);
    const apart = (pointer) => Math.hypot(pointer.x - other.x, pointer.y - other.y) || 1;
    if (other) camera.zoomBy(apart(now) / apart(last));
    else camera.pan(last.x - now.x, last.y - now.y);
  });
  for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
    surface.addEventListener(type, (event) => pointers.delete(event.pointerId));
  }
  surface.addEventListener("pointerleave", () => (engaged = false));
  surface.addEventListener("click", (event) => travelled < 4 && clicked(event));

  const wheel = (event) => {
    const unit = event.deltaMode ? 20 : 1;
    const [right, down] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) {
      const pane = (event.target.closest(".mw-pane") ?? surface).getBoundingClientRect();
      const factor = Math.exp(-Math.sign(down) * Math.min(0.2, Math.abs(down) / 100));
      camera.zoomBy(
        factor,
        event.clientX - pane.x - pane.width / 2,
        event.clientY - pane.y - pane.height / 2,
      );
    } else if (!engaged && !document.fullscreenElement) return;
    else if (event.shiftKey || Math.abs(right) > Math.abs(down)) camera.pan(right || down, 0);
    else if (camera.canScroll(down)) camera.pan(right, down);
    else return;
    event.preventDefault();
  };
  surface.addEventListener("wheel", wheel, { passive: false });
}
