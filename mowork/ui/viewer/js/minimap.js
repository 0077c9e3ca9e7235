import { element, fill } from "./dom.js";

/** The whole page in a narrow strip, with its changes in colour. It doubles as a scroll bar. */
export class Minimap {
  #window = element("div.mw-window");
  element = element("div.mw-minimap", { "aria-hidden": "true", hidden: "" });

  /** @param {import("./camera.js").Camera} camera What a click or a drag on the strip moves. */
  constructor(camera) {
    this.camera = camera;
    const steer = (event) => {
      if (!(event.buttons & 1)) return;
      this.element.setPointerCapture(event.pointerId);
      const { x, y, width, height } = this.element.getBoundingClientRect();
      const { picture } = camera;
      const fits = picture.width * camera.zoom < camera.pane().width;
      const across = fits ? camera.x : ((event.clientX - x) / width) * picture.width;
      camera.touched = true;
      camera.moveTo(across, ((event.clientY - y) / height) * picture.height);
    };
    this.element.onpointerdown = steer;
    this.element.onpointermove = (event) => this.element.hasPointerCapture(event.pointerId) && steer(event);
  }

  /**
   * @param {import("./stage.js").Box[]} boxes The page's boxes.
   * @param {(index: number) => Element | undefined} figure A box as it is drawn, if this view has it.
   */
  draw(boxes, figure) {
    const faulty = (index) => figure(index).classList.contains("faulty");
    const dots = boxes.map(
      (box, index) =>
        figure(index) && this.#place(element(`i.${faulty(index) ? "faulty" : (box.mark ?? "plain")}`), box),
    );
    const { width, height } = this.camera.picture;
    this.element.style.aspectRatio = Math.min(0.4, width / height);
    fill(this.element, dots, this.#window);
  }

  follow() {
    const { x, y, zoom, picture } = this.camera;
    const pane = this.camera.pane();
    const [width, height] = [pane.width / zoom, pane.height / zoom];
    this.element.hidden = picture.width < 1.25 * width && picture.height < 1.25 * height;
    this.#place(this.#window, { x, y, width, height });
  }

  #place(target, area) {
    const { width, height } = this.camera.picture;
    const [left, top] = [area.x - area.width / 2, area.y - area.height / 2];
    const shares = {
      left: left / width,
      top: top / height,
      width: area.width / width,
      height: area.height / height,
    };
    for (const [property, share] of Object.entries(shares)) target.style[property] = `${100 * share}%`;
    return target;
  }
}
