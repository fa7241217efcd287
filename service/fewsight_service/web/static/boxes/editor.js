// Draws, moves and labels boxes over a picture, by mouse, touch or keyboard.

import { keyedLabels } from "../episode/classes.js";
import { askClass } from "../episode/naming.js";
import { button, h, keyed, refill } from "../ui/dom.js";
import { tally } from "../ui/phrases.js";
import { outline, outOf, placed, within } from "../ui/picture.js";
import { area, clamp, hasArea, holds, ordered, shifted, stretched } from "./geometry.js";

const EDGES = ["Left", "Top", "Right", "Bottom"];
const STEP = 0.01;
const ARROWS = { ArrowLeft: [-STEP, 0], ArrowRight: [STEP, 0], ArrowUp: [0, -STEP], ArrowDown: [0, STEP] };
const CORNERS = [
  [0, 1],
  [2, 1],
  [0, 3],
  [2, 3],
];
const MOST_BUTTONS = 40;
const HINTS = {
  objects: "Drag over each object, and then press its class. Tap a box to move it or to drag its corners.",
  defects: "Drag over the defect to mark it. Your boxes replace its own guess.",
  instances: "Drag over each object of this class.",
};

/** A mark is {box, label}. Only the marks of `objects` have a label. */
export class BoxEditor {
  /** The controls. */
  element = h("div.boxes");
  /** Whether the user has changed anything. */
  isTouched = false;
  #layer = h("span.marks");
  #workspace;
  #kind;
  #marks;
  #selected = null;
  #lastLabel = null;
  #known = []; // the episode's labels when it was last drawn

  /** `kind` is "objects", or for an image of one class, "defects" or "instances". */
  constructor(workspace, kind, marks) {
    [this.#workspace, this.#kind] = [workspace, kind];
    this.#layer.onpointerdown = (event) => this.#drag(event);
    this.#layer.onkeydown = (event) => this.#press(event);
    this.replace(marks);
  }

  /** As the service takes them. */
  get marks() {
    if (this.#kind === "objects" && this.#marks.some(({ label }) => !label))
      throw new Error("A box has no class yet. Tap it, and then press its class.");
    const { crop } = this.#workspace.episode;
    const drawn = this.#marks.filter(({ box }) => hasArea(box));
    return drawn.map(({ box, label }) => ({ label, box: outOf(crop, ordered(box)) }));
  }

  replace(marks) {
    const { crop } = this.#workspace.episode;
    this.#marks = marks.map(({ box, label }) => ({ label, box: within(crop, box).map(clamp) }));
    this.#selected = null;
    this.draw();
  }

  attach(frame) {
    frame.querySelector(".sheet").append(this.#layer);
  }

  add() {
    this.#marks.push({ box: [0.4, 0.4, 0.6, 0.6], label: this.#lastLabel });
    this.#edited(this.#marks.at(-1));
  }

  /** Its marks follow the episode's renames. */
  draw() {
    const current = (label) => label && this.#workspace.currentLabel(label);
    for (const mark of this.#marks) if (this.#known.includes(mark.label)) mark.label = current(mark.label);
    this.#known = this.#workspace.labels;
    refill(this.#layer, () => this.#marks.map((mark, place) => this.#outline(mark, place)));
    this.#drawControls();
  }

  get #labels() {
    const own = this.#marks.map(({ label }) => label).filter(Boolean);
    return [...new Set([...this.#workspace.knownLabels, ...own])];
  }

  /** Redraws, with that mark selected and in focus. */
  #edited(mark) {
    [this.isTouched, this.#selected] = [true, mark];
    this.draw();
    this.#layer.children[this.#marks.indexOf(mark)]?.focus({ preventScroll: true });
  }

  #name(label) {
    this.#lastLabel = this.#selected.label = label;
    this.#edited(this.#selected);
  }

  async #askName() {
    const options = { text: "Label", run: (name) => name, more: () => this.#labels };
    const label = await askClass(this.#workspace, "What is in this box?", options);
    if (label) this.#name(label);
  }

  #remove() {
    this.#marks = this.#marks.filter((mark) => mark !== this.#selected);
    this.#edited(this.#marks.at(-1) ?? null);
  }

  #press(event) {
    const { key, shiftKey, ctrlKey, metaKey, altKey } = event;
    const mark = this.#selected;
    if (!mark || ctrlKey || metaKey || altKey) return;
    const isNamed = this.#kind === "objects";
    const label = isNamed && keyedLabels(this.#workspace, this.#labels)[key - 1];
    if (ARROWS[key]) {
      mark.box = (shiftKey ? stretched : shifted)(ordered(mark.box), ARROWS[key]);
      this.#edited(mark);
    } else if (key === "Delete" || key === "Backspace") this.#remove();
    else if (label) this.#name(label);
    else if (isNamed && key.toLowerCase() === "n") this.#askName();
    else return;
    event.preventDefault();
  }

  /** A drag on the selected box moves it or its corner. Any other draws a new box, and a tap selects one. */
  #drag(start) {
    const layer = this.#layer;
    if (!start.isPrimary || start.button) return;
    const at = ({ clientX, clientY }) => {
      const { left, top, width, height } = layer.getBoundingClientRect();
      return [(clientX - left) / width, (clientY - top) / height].map(clamp);
    };
    const origin = at(start);
    const isNew = !start.target.closest(".selected");
    const mark = isNew ? { box: [...origin, ...origin], label: this.#lastLabel } : this.#selected;
    const [before, corner] = [ordered(mark.box), CORNERS[isNew ? 3 : start.target.dataset.corner]];
    const element = isNew ? layer.appendChild(this.#outline(mark, this.#marks.length)) : start.target.closest(".mark");
    if (isNew) this.#marks.push(mark);
    this.isTouched = true;
    start.preventDefault();
    layer.setPointerCapture(start.pointerId);
    layer.onpointermove = (event) => {
      const [x, y] = at(event);
      mark.box = corner
        ? before.with(corner[0], x).with(corner[1], y)
        : shifted(before, [x - origin[0], y - origin[1]]);
      placed(element, ordered(mark.box));
    };
    layer.onpointerup = layer.onpointercancel = (end) => {
      if (end.type === "pointerup") layer.onpointermove(end);
      else mark.box = before;
      layer.onpointermove = layer.onpointerup = layer.onpointercancel = null;
      mark.box = hasArea(mark.box) ? ordered(mark.box) : before;
      this.#marks = this.#marks.filter(({ box }) => hasArea(box));
      const under = this.#marks.filter(({ box }) => holds(box, origin)).sort((a, b) => area(a.box) - area(b.box));
      const isKept = this.#marks.includes(mark);
      this.#edited(isKept ? mark : (under[0] ?? null));
      if (isKept && isNew && this.#kind === "objects" && !this.#labels.length) this.#askName();
    };
  }

  #outline(mark, place) {
    const corners = CORNERS.map((_, corner) => h("span.corner", { "data-corner": corner }));
    const name = this.#kind === "objects" && h("bdi", mark.label ?? "?");
    const element = outline(mark === this.#selected ? "mark.selected" : "mark", ordered(mark.box), corners, name);
    element.classList.toggle("unsure", this.#kind === "objects" && !mark.label);
    const onfocus = () => {
      this.#selected = mark;
      for (const each of this.#layer.children) each.classList.toggle("selected", each === element);
      this.#drawControls();
    };
    element.dataset.key = `box/${place}`;
    const ariaLabel = [`Box ${place + 1}`, mark.label].filter(Boolean).join(": ");
    return Object.assign(element, { tabIndex: 0, role: "group", ariaLabel, onfocus });
  }

  #drawControls() {
    const mark = this.#selected;
    const number = this.#marks.indexOf(mark) + 1;
    const edge = (name, side) => {
      const oninput = ({ target }) => {
        [mark.box[side], this.isTouched] = [clamp(target.value / 100), true];
        placed(this.#layer.children[number - 1], ordered(mark.box));
      };
      const names = { "aria-label": `${name} of box ${number}, in %`, "data-key": name };
      const value = Math.round(1000 * mark.box[side]) / 10;
      return h("label.choice", name, h("input", { type: "number", min: 0, max: 100, value, oninput, ...names }));
    };
    const counts = [...Map.groupBy(this.#marks, ({ label }) => label ?? "without a class")];
    refill(this.element, () => [
      this.#kind === "objects" && [
        h("p.counts", { role: "status" }, tally(counts.map(([label, { length }]) => [label, length]))),
        h("div.actions.names", this.#classButtons()),
      ],
      h(
        "div.actions",
        button("small", "Add a box", () => this.add()),
        mark && button("small", `Remove box ${number}`, () => this.#remove()),
      ),
      mark && h("div.actions.edges", EDGES.map(edge)),
      h("p.muted.small", HINTS[this.#kind], h("span.keys", " Arrows move a box, and resize it with Shift.")),
    ]);
  }

  #classButtons() {
    const [labels, disabled] = [this.#labels, !this.#selected];
    const digits = keyedLabels(this.#workspace, labels);
    const choice = (label) => {
      const properties = { disabled, ariaPressed: String(label === this.#selected?.label) };
      return keyed("chip", digits.indexOf(label) + 1 || "", label, () => this.#name(label), properties);
    };
    const other = keyed("chip", "N", "Another class…", () => this.#askName(), { disabled });
    return [labels.slice(0, MOST_BUTTONS).map(choice), other];
  }
}
