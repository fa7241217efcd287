// Each upload's progress or its trouble, with what the user can do about it.

import { button, fill, h, refill } from "../ui/dom.js";
import { arrivals } from "../ui/phrases.js";
import { failure, Status, working } from "../ui/status.js";
import { chooseFiles } from "./files.js";

export function uploadList(uploads, signal) {
  const [element, rows] = [h("div.uploads"), new WeakMap()];
  const draw = () => {
    for (const upload of uploads.all) if (!rows.has(upload)) rows.set(upload, new Row(uploads, upload));
    const shown = uploads.all.map((upload) => rows.get(upload).draw());
    const isSame = shown.length === element.children.length && shown.every((row, at) => row === element.children[at]);
    if (!isSame) refill(element, () => shown);
  };
  uploads.addEventListener("change", draw, { signal });
  draw();
  return element;
}

class Row {
  #element = h("div.upload");
  #bar = h("div");
  #status = new Status();
  #uploads;
  #upload;
  #drawn;

  constructor(uploads, upload) {
    [this.#uploads, this.#upload] = [uploads, upload];
  }

  /** Progress redraws only the bar, so that a press on a button is not lost. */
  draw() {
    const { state, note, share } = this.#upload;
    const texts = {
      sending: note.total === undefined ? "Looking for images…" : arrivals(note),
      committing: "All arrived. Studying the images…",
      stopping: "Stopping…",
    };
    const isMeasured = state !== "stopping" && share < 1; // after the last byte, the service still has work to do
    if (texts[state]) fill(this.#bar, working(`${note.title}: ${texts[state]}`, isMeasured ? share : null));
    if (this.#drawn !== (this.#drawn = state)) refill(this.#element, () => [this.#content(), this.#status.element]);
    return this.#element;
  }

  #content() {
    const upload = this.#upload;
    const { state, note, error } = upload;
    const stop = (text) =>
      button("", text, () => upload.stop(), { disabled: state === "stopping", "data-key": `stop/${note.name}` });
    const retry = (text) => button("", text, () => upload.run());
    const stands = `${note.title}: ${note.total === undefined ? "" : `${arrivals(note)}. `}`;
    switch (state) {
      case "waiting":
        return failure({ message: `${stands}${error.message} The page keeps trying.` }, retry("Try now"), stop("Stop"));
      case "paused":
        return failure({ message: `${stands}${error.message}` }, retry("Try again"), stop("Discard"));
      case "refused": {
        const message = error.message.startsWith(note.title) ? error.message : `${note.title}: ${error.message}`;
        return failure({ message, errors: error.errors }, stop("Dismiss"));
      }
      case "cut":
        return failure(
          { message: `${stands}The upload was cut short, and nothing is added yet. Choose the same files to go on.` },
          this.#chooser("Choose the folder again", { webkitdirectory: true }),
          this.#chooser("Choose the files again"),
          stop("Discard"),
        );
      default:
        return h("div.running", this.#bar, stop("Stop"));
    }
  }

  /** Other files than before take the old ones' place. */
  #chooser(text, properties) {
    const upload = this.#upload;
    const receive = (items) =>
      this.#status.attempt(() => this.#uploads.add(items, upload.note) === upload || upload.stop());
    return button("", text, () => chooseFiles(receive, properties));
  }
}
