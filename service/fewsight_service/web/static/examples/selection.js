// The images that are ticked, and the question of where they should go.

import { STRANGER } from "../episode/classes.js";
import { move } from "../episode/edits.js";
import { askClass } from "../episode/naming.js";
import { ask } from "../ui/dialog.js";
import { button, h } from "../ui/dom.js";
import { count } from "../ui/phrases.js";

const LIKELY = 8;

/** `chosen()` gives the images as they are now. Resolves to true once they are moved. */
export function askDestination({ workspace }, chosen) {
  const images = chosen();
  const to = async (role, label) => (await move(workspace, chosen(), role, label), true);
  const roles = new Set(images.map(({ role }) => role));
  const [isHeldOut, hasFrames] = [roles.size === 1 && roles.has("holdout"), images.some(({ objects }) => objects)];
  const toNone = () => (isHeldOut ? to("holdout", STRANGER) : to("reject"));
  const others = [
    roles.size === 1 && roles.has("support") && ["Hold out, to check with", () => to("holdout")],
    isHeldOut && ["Use as examples", () => to("support")],
    !roles.has("reject") && !hasFrames && ["None of the classes", toNone],
    !roles.has("pool") && ["Back to the unlabelled", () => to("pool")],
  ].filter(Boolean);
  const title = `Move ${images.length > 1 ? count(images.length, "image") : images[0].name}`;
  const places = (act) => others.map(([text, work]) => button("", text, () => act(work)));
  if (hasFrames) return ask(title, (act) => h("div.choices", places(act)));
  return askClass(workspace, title, {
    text: "Move",
    run: (label) => to(isHeldOut ? "holdout" : "support", label),
    likely: () => (workspace.knownLabels.length <= LIKELY ? workspace.knownLabels : []),
    others,
  });
}

/** Sends "change" when it has. */
export class Selection extends EventTarget {
  #workspace;
  #ticked = new Map();
  #anchor;

  constructor({ workspace, signal }) {
    super();
    this.#workspace = workspace;
    const untick = (isGone) => this.set([...this.#ticked.values()].filter(isGone), false);
    const listeners = {
      change: () => untick(({ id, role }) => (role === "support") !== workspace.support.has(id)),
      left: ({ detail: ids }) => untick(({ id }) => ids.has(id)),
      undone: () => this.clear(),
    };
    for (const [kind, listener] of Object.entries(listeners)) workspace.addEventListener(kind, listener, { signal });
  }

  get images() {
    return [...this.#ticked.values()].map((image) => this.#workspace.support.get(image.id) ?? image);
  }

  /** An image's tick box. With Shift, a click ticks all since the last one, among `siblings`. */
  box(image, siblings) {
    if (this.#ticked.has(image.id)) this.#ticked.set(image.id, image);
    const onclick = ({ shiftKey, target }) => {
      const ends = [siblings.findIndex(({ id }) => id === this.#anchor), siblings.indexOf(image)].sort((a, b) => a - b);
      this.#anchor = image.id;
      this.set(shiftKey && ends[0] >= 0 ? siblings.slice(ends[0], ends[1] + 1) : [image], target.checked);
    };
    const names = { "aria-label": `Select ${image.name}`, "data-image": image.id, "data-key": `select/${image.id}` };
    return h("label.tick", h("input", { type: "checkbox", checked: this.#ticked.has(image.id), onclick, ...names }));
  }

  set(images, isSelected) {
    if (!images.length) return;
    for (const image of images) isSelected ? this.#ticked.set(image.id, image) : this.#ticked.delete(image.id);
    for (const box of document.querySelectorAll("input[data-image]")) box.checked = this.#ticked.has(box.dataset.image);
    this.dispatchEvent(new Event("change"));
  }

  clear() {
    this.set([...this.#ticked.values()], false);
  }
}
