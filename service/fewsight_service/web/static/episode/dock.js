// The bar at the foot of the page: it moves the images that are ticked, or undoes the last change.

import { askDestination } from "../examples/selection.js";
import { button, DOUBLE_TAP, h, refill } from "../ui/dom.js";
import { count } from "../ui/phrases.js";
import { Status } from "../ui/status.js";

export class Dock {
  element = h("div.dock", { role: "region", "aria-label": "Selection and undo" });
  #view;
  #status = new Status();
  #hidden; // the text and the time of a change that the user has put away
  #drawn;
  #newest = 0; // the time of the latest change that it has offered

  constructor(view) {
    const { workspace, selection, signal } = (this.#view = view);
    const onkeydown = (event) => {
      const isTyping = event.target.matches?.("input:not([type=checkbox])") || document.querySelector("dialog");
      const isUndo = event.key === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.repeat;
      if (isUndo && !isTyping) this.undo();
    };
    addEventListener("keydown", onkeydown, { signal });
    for (const kind of ["news", "change"]) workspace.addEventListener(kind, () => this.#draw(), { signal });
    selection.addEventListener("change", () => this.#draw(), { signal });
    this.#draw();
  }

  undo() {
    this.#hidden = null;
    return this.#status.attempt(() => this.#view.workspace.undo());
  }

  /** Only when it would differ, so that a press on a button is not lost. */
  #draw() {
    const { workspace, selection } = this.#view;
    const [next, selected] = [workspace.history.next, selection.images.length];
    const name = next && `${next.text}/${next.at}`;
    const isSaving = workspace.history.isPending(next);
    const isOffered = Boolean(next) && name !== this.#hidden;
    if (next?.at > this.#newest) this.#status.clear(); // its error was about an earlier change
    this.#newest = Math.max(this.#newest, next?.at ?? 0);
    if (this.#drawn === (this.#drawn = `${selected}/${isOffered && name}/${isSaving}`)) return;
    const move = async () => (await askDestination(this.#view, () => selection.images)) && selection.clear();
    const hide = () => {
      this.#hidden = name;
      this.#status.clear();
      this.#draw();
    };
    // It may appear under the second tap of a double tap.
    const undo = ({ detail: taps }) => (taps > 1 && Date.now() - next.at < DOUBLE_TAP) || this.undo();
    const moving = () => [
      h("strong", `${count(selected, "image")} selected`),
      button("primary", "Move to…", move),
      button("", "Clear", () => selection.clear()),
    ];
    const undoing = () => [
      h("span", { role: "status" }, next.text, isSaving && h("span.muted", " Saving…")),
      button("", "Undo", undo),
      button("quiet", "Hide", hide),
    ];
    refill(this.element, () => [
      this.#status.element,
      selected ? h("div", moving()) : isOffered && h("div", undoing()),
    ]);
  }
}
