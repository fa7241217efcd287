// Marking an example's defects: by dragging over its picture, or by typing a box's edges.

import { button, h, refill } from "../ui/dom.js";
import { outline } from "../ui/picture.js";

const EDGES = ["Left", "Top", "Right", "Bottom"];
const SMALLEST = 0.01;

const clamp = (share) => Math.round(1000 * Math.min(1, Math.max(0, share))) / 1000;
const ordered = ([x0, y0, x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
const hasArea = (box) => Math.abs(box[2] - box[0]) >= SMALLEST && Math.abs(box[3] - box[1]) >= SMALLEST;

export class BoxEditor {
  element = h("div.boxes");
  #layer = h("span.marks");
  #boxes;

  constructor(boxes) {
    this.#boxes = structuredClone(boxes);
    this.#layer.onpointerdown = (event) => this.#drag(event);
    this.#draw();
  }

  get boxes() {
    return this.#boxes.filter(hasArea).map(ordered);
  }

  attach(frame) {
    frame.querySelector(".sheet").append(this.#layer);
  }

  #drag(start) {
    const layer = this.#layer;
    const at = ({ clientX, clientY }) => {
      const { left, top, width, height } = layer.getBoundingClientRect();
      return [(clientX - left) / width, (clientY - top) / height].map(clamp);
    };
    const box = [...at(start), ...at(start)];
    this.#boxes.push(box);
    start.preventDefault();
    layer.setPointerCapture(start.pointerId);
    layer.onpointermove = (event) => {
      box.splice(2, 2, ...at(event));
      this.#drawMarks();
    };
    layer.onlostpointercapture = () => {
      layer.onpointermove = null;
      this.#boxes = this.boxes;
      this.#draw();
    };
  }

  #drawMarks() {
    this.#layer.replaceChildren(...this.#boxes.map((box) => outline("mark", ordered(box))));
  }

  #draw() {
    const change = (edit) => () => {
      edit();
      this.#draw();
    };
    const edge = (box, number) => (name, side) => {
      const oninput = ({ target }) => {
        box[side] = clamp(target.value / 100);
        this.#drawMarks();
      };
      const value = Math.round(1000 * box[side]) / 10;
      return h(
        "label.choice",
        name,
        h("input", {
          type: "number",
          min: 0,
          max: 100,
          value,
          oninput,
          "aria-label": `${name} of box ${number}, in %`,
        }),
      );
    };
    const row = (box, place) =>
      h(
        "div.actions",
        EDGES.map(edge(box, place + 1)),
        button(
          "quiet",
          `Remove box ${place + 1}`,
          change(() => this.#boxes.splice(place, 1)),
        ),
      );
    const add = button(
      "small",
      "Add a box",
      change(() => this.#boxes.push([0.4, 0.4, 0.6, 0.6])),
    );
    refill(this.element, () => [
      h("p.muted", "Drag over the defect to mark it. Your boxes replace its own guess. ", add),
      this.#boxes.map(row),
    ]);
    this.#drawMarks();
  }
}
