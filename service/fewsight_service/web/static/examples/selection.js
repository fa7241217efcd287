// The images that are ticked, and the bar that moves them or undoes the last change.

import { button, h, refill } from "../ui/dom.js";
import { askClass } from "../episode/naming.js";
import { Status } from "../ui/status.js";
import { count } from "../ui/phrases.js";

const LIKELY = 8;

/** Resolves to true once they are moved. */
export function askDestination({ workspace }, images) {
  const { labels } = workspace;
  const to = async (role, label) => (await workspace.move(images, role, label), true);
  const roles = new Set(images.map(({ role }) => role));
  const staysHeldOut = roles.size === 1 && roles.has("holdout");
  const others = [
    roles.size === 1 && roles.has("support") && ["Hold out, to check with", () => to("holdout")],
    staysHeldOut && ["Use as examples", () => to("support")],
    !roles.has("reject") && ["None of the classes", () => to("reject")],
    !roles.has("pool") && ["Back to the unlabelled", () => to("pool")],
  ];
  return askClass(`Move ${images.length > 1 ? count(images.length, "image") : images[0].name}`, {
    labels,
    text: "Move",
    run: (label) => to(staysHeldOut ? "holdout" : "support", label),
    likely: labels.length <= LIKELY ? labels : [],
    others: others.filter(Boolean),
  });
}

export class Selection {
  element = h("div.dock", { role: "region", "aria-label": "Selection and undo" });
  #view;
  #images = new Map();
  #anchor;
  #status = new Status();
  #put; // the text of a change that the user has put away

  constructor(view) {
    const { workspace, signal } = (this.#view = view);
    const onkeydown = (event) => {
      const isTyping = event.target.matches?.("input:not([type=checkbox])") || document.querySelector("dialog");
      if (event.key === "z" && (event.ctrlKey || event.metaKey) && !isTyping) this.undo();
    };
    addEventListener("keydown", onkeydown, { signal });
    for (const kind of ["news", "change"]) workspace.addEventListener(kind, () => this.#draw(), { signal });
    this.#draw();
  }

  /** An image's tick box. With Shift, a click ticks all since the last one, among `siblings`. */
  box(image, siblings) {
    if (this.#images.has(image.id)) this.#images.set(image.id, image);
    const onclick = ({ shiftKey, target }) => {
      const ends = [siblings.findIndex(({ id }) => id === this.#anchor), siblings.indexOf(image)].sort((a, b) => a - b);
      this.#anchor = image.id;
      this.set(shiftKey && ends[0] >= 0 ? siblings.slice(ends[0], ends[1] + 1) : [image], target.checked);
    };
    const names = { "aria-label": `Select ${image.name}`, "data-image": image.id, "data-key": `select/${image.id}` };
    return h("label.tick", h("input", { type: "checkbox", checked: this.#images.has(image.id), onclick, ...names }));
  }

  set(images, isSelected) {
    for (const image of images) isSelected ? this.#images.set(image.id, image) : this.#images.delete(image.id);
    for (const box of document.querySelectorAll("input[data-image]")) box.checked = this.#images.has(box.dataset.image);
    this.#draw();
  }

  clear() {
    this.set([...this.#images.values()], false);
  }

  undo() {
    return this.#status.attempt(() => this.#view.workspace.undo());
  }

  #draw() {
    const { lastChange } = this.#view.workspace;
    const move = async () => (await askDestination(this.#view, [...this.#images.values()])) && this.clear();
    const putAway = () => {
      this.#put = this.#view.workspace.episode.etag;
      this.#draw();
    };
    refill(this.element, () => [
      this.#status.element,
      this.#images.size > 0
        ? h(
            "div",
            h("strong", `${count(this.#images.size, "image")} selected`),
            button("primary", "Move to…", move),
            button("", "Clear", () => this.clear()),
          )
        : lastChange &&
          this.#put !== this.#view.workspace.episode.etag &&
          h(
            "div",
            h("span", { role: "status" }, lastChange),
            button("", "Undo", () => this.undo()),
            button("quiet", "Hide", putAway),
          ),
    ]);
  }
}
