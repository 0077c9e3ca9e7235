import { clamp } from "./dom.js";

/** @typedef {{x: number, y: number, width: number, height: number}} Area Placed by its centre. */

const READABLE = 0.8;

/** Which point of the picture lies in the middle of a pane, and how large it is shown. */
export class Camera {
  x = 0;
  y = 0;
  zoom = 1;
  picture = { width: 1, height: 1 };
  /** Whether the user has chosen where to look. */
  touched = false;

  /**
   * @param {() => {width: number, height: number}} pane Its size.
   * @param {(glide: boolean) => void} moved Called after each move.
   */
  constructor(pane, moved) {
    this.pane = pane;
    this.moved = moved;
  }

  /**
   * Move, but never so far that the picture is lost.
   * @param {number} x The new middle.
   * @param {number} y The new middle.
   * @param {boolean} [glide] Whether to animate.
   */
  moveTo(x, y, glide = false) {
    const { width, height } = this.pane();
    const [slackX, slackY] = [width, height].map((size) => Math.max(0, size / 2 - 80) / this.zoom);
    this.x = clamp(x, -slackX, this.picture.width + slackX);
    this.y = clamp(y, -slackY, this.picture.height + slackY);
    this.moved(glide);
  }

  /**
   * @param {number} right Pixels.
   * @param {number} down Pixels.
   */
  pan(right, down) {
    this.touched = true;
    this.moveTo(this.x + right / this.zoom, this.y + down / this.zoom);
  }

  /**
   * @param {number} down The direction of scrolling.
   * @returns {boolean} Whether more of the picture lies that way.
   */
  canScroll(down) {
    const reach = this.pane().height / 2 / this.zoom;
    return down > 0 ? this.y + reach < this.picture.height - 1 : this.y - reach > 1;
  }

  /**
   * @param {number} factor Above 1 zooms in.
   * @param {number} [right] The point that stays still, in pixels from the pane's middle.
   * @param {number} [down] Likewise.
   */
  zoomBy(factor, right = 0, down = 0) {
    const zoom = clamp(this.zoom * factor, Math.min(0.3, this.#zoomToFit()), 4);
    const shift = 1 / this.zoom - 1 / zoom;
    Object.assign(this, { zoom, touched: true });
    this.moveTo(this.x + right * shift, this.y + down * shift);
  }

  /** @param {number} direction 1 to zoom in by one step, -1 to zoom out. */
  zoomStep(direction) {
    this.zoomBy(1.25 ** direction);
  }

  fit() {
    Object.assign(this, { zoom: Math.min(1.5, this.#zoomToFit()), touched: true });
    this.moveTo(this.picture.width / 2, this.picture.height / 2, true);
  }

  /**
   * Start on a new picture: all of it if that can be read, else the part around `area`.
   * @param {Area} area What to look at.
   */
  open(area) {
    const { width, height } = this.pane();
    const whole = this.#zoomToFit();
    const largest = height > 800 ? 1.4 : 1.1;
    const around = Math.min(width / (area.width + 60), height / (area.height + 120));
    this.zoom = clamp(whole >= READABLE ? whole : around, READABLE, largest);
    this.touched = false;
    this.frame(area, false);
  }

  /**
   * Centre on an area, or on its top if it is too tall, and show as little empty canvas as possible.
   * @param {Area} area What to look at.
   * @param {boolean} glide Whether to animate.
   */
  frame(area, glide) {
    if (this.zoom < READABLE) this.zoom = 1;
    const { width, height } = this.pane();
    const [reachX, reachY] = [width, height].map((size) => size / 2 / this.zoom);
    const { picture } = this;
    const x = clamp(picture.width / 2, area.x - reachX / 5, area.x + reachX / 5);
    const y = Math.min(area.y, area.y - area.height / 2 + reachY - 100);
    const within = (at, reach, size) => (size < 2 * reach ? size / 2 : clamp(at, reach, size - reach));
    this.moveTo(within(x, reachX, picture.width), within(y, reachY, picture.height), glide);
  }

  /**
   * Follow a box to its place in a new picture, so that it does not move on screen.
   * @param {Area} was In the old picture.
   * @param {Area} now In the new one.
   */
  hold(was, now) {
    this.x += now.x - was.x;
    this.y += now.y - was.y;
    this.touched = true;
    this.moved(false);
  }

  /**
   * Bring an area into sight by the shortest move.
   * @param {Area} area Part of the picture.
   */
  bringIn(area) {
    const { width, height } = this.pane();
    const right = (width / this.zoom - area.width) / 2 - 16;
    const down = (height / this.zoom - area.height) / 2 - 16;
    const x = clamp(this.x, area.x - right, area.x + right);
    const y = clamp(this.y, area.y - down, area.y + down);
    if (x !== this.x || y !== this.y) this.moveTo(x, y, true);
  }

  /**
   * @param {Area} area Part of the picture.
   * @param {{width: number, height: number}} [size] Of the pane, if not as it is now.
   * @returns {boolean} Whether its middle is in sight.
   */
  sees(area, size = this.pane()) {
    const { width, height } = size;
    const [right, down] = [(area.x - this.x) * this.zoom, (area.y - this.y) * this.zoom];
    return Math.abs(right) < width / 2 && Math.abs(down) < height / 2;
  }

  #zoomToFit() {
    const { width, height } = this.pane();
    return Math.max(0.005, Math.min(width / this.picture.width, height / this.picture.height));
  }
}

/**
 * The smallest area that holds some boxes.
 * @param {Area[]} boxes At least one.
 * @returns {Area} Their bounds.
 */
export function boundsOf(boxes) {
  const span = (at, size) => {
    const low = Math.min(...boxes.map((box) => box[at] - box[size] / 2));
    const high = Math.max(...boxes.map((box) => box[at] + box[size] / 2));
    return { [at]: (low + high) / 2, [size]: high - low };
  };
  return { ...span("x", "width"), ...span("y", "height") };
}
