// What the user is asked about the image on offer: its class, or the objects in it.
// A question gives its `heading()`, and its `classChoices()` and other `choices()`, each as [key, text, work].
// It calls `answer(image, labels, send)` once the user has answered, where `send(detail)` delivers that.

import { BoxEditor } from "../boxes/editor.js";
import { keyedLabels, STRANGER } from "../episode/classes.js";
import { markObjects, move } from "../episode/edits.js";
import { askClass } from "../episode/naming.js";
import { count, percent } from "../ui/phrases.js";
import { outOf, WHOLE } from "../ui/picture.js";

const MOST_BUTTONS = 100;
const FRAMES_BEFORE_FINDING = 3;

export class ClassQuestion {
  #workspace;
  #image;
  #role;
  #answer;
  #labels;

  /** `labels()` gives every class, with those of the answers that are still on their way. */
  constructor({ workspace, image, role, answer, labels }) {
    [this.#workspace, this.#image, this.#role, this.#answer, this.#labels] = [workspace, image, role, answer, labels];
  }

  get #guess() {
    const label = this.#workspace.currentLabel(this.#image.label);
    return this.#workspace.labels.includes(label) ? label : null;
  }

  /** With one class, a guess says nothing, however sure. */
  heading() {
    if (!this.#guess) return "What does this show?";
    const isTelling = this.#workspace.episode.class_count > 1;
    return `Is this ${this.#guess}?${isTelling ? ` It is ${percent(this.#image.confidence)} sure.` : ""}`;
  }

  classChoices() {
    const labels = this.#labels();
    const digits = keyedLabels(this.#workspace, labels);
    const others = labels.filter((label) => !digits.includes(label)).slice(0, MOST_BUTTONS);
    return [...digits.map((label, place) => [String(place + 1), label]), ...others.map((label) => ["", label])]
      .filter(([, label]) => label)
      .map(([key, label]) => [key, label, () => this.#give(label)]);
  }

  choices() {
    const guess = this.#guess;
    const other = async () => {
      const options = { text: "Label", run: (name) => name, more: this.#labels };
      const label = await askClass(this.#workspace, `What does ${this.#image.name} show?`, options);
      if (label) this.#give(label);
    };
    const none = () => (this.#role === "support" ? this.#give(undefined, "reject") : this.#give(STRANGER));
    return [
      guess && ["Enter", `Yes, ${guess}`, () => this.#give(guess)],
      ["N", "New class…", other],
      ["X", "None of the classes", none],
    ].filter(Boolean);
  }

  #give(label, role = this.#role) {
    const labels = label && label !== STRANGER ? [label] : [];
    this.#answer(this.#image, labels, (detail) => move(this.#workspace, [this.#image], role, label, detail));
  }
}

export class ObjectsQuestion {
  #workspace;
  #image;
  #role;
  #answer;
  #editor;
  #redraw;
  #search = "none"; // and then "running" and "done"
  #found = 0;

  /** An image that comes back, after an undo or an error, has the boxes that it was given as its `draft`. */
  constructor({ workspace, image, role, answer, redraw }) {
    [this.#workspace, this.#image, this.#role, this.#answer] = [workspace, image, role, answer];
    this.#editor = new BoxEditor(workspace, "objects", image.draft ?? []);
    this.#redraw = redraw;
  }

  get controls() {
    return this.#editor.element;
  }

  /** Looks for the objects as soon as enough frames teach, unless the user has begun to draw. */
  update() {
    const { task, frames } = this.#workspace.episode;
    const isUnmarked = !this.#image.draft && !this.#editor.isTouched && this.#search === "none";
    if (this.#role === "support" && isUnmarked && task === "objects" && frames.length >= FRAMES_BEFORE_FINDING)
      this.#find();
    this.#editor.draw();
  }

  /** Enter must not save a frame as empty while its boxes are being looked for. */
  get isBusy() {
    return this.#search === "running" && !this.#editor.isTouched;
  }

  attach(picture) {
    this.#editor.attach(picture);
  }

  heading() {
    if (this.isBusy) return "Looking for objects…";
    if (this.#found) return `It found ${count(this.#found, "object")}. Correct them, and add any that it missed.`;
    return "Draw a box around each object.";
  }

  classChoices() {
    return [];
  }

  choices() {
    const save = () => {
      if (this.isBusy) return;
      const [image, objects] = [this.#image, this.#editor.marks];
      const labels = objects.map(({ label }) => label);
      const send = (detail) => markObjects(this.#workspace, image, objects, this.#role, detail);
      this.#answer({ ...image, draft: objects }, labels, send);
    };
    return [
      ["Enter", "Save the frame", save],
      ["B", null, () => this.#editor.add()],
    ];
  }

  /** The stored picture has been cut to the episode's `crop` already. If this fails, the user draws unaided. */
  async #find() {
    const workspace = this.#workspace;
    this.#search = "running";
    try {
      const query = { activity: false, top_k: 1, box: WHOLE.join() };
      const body = await workspace.picture(this.#image);
      const [{ objects }] = (await workspace.request("POST", ["classify"], { body, query })).predictions;
      const isWanted = this.isBusy;
      if (isWanted)
        this.#editor.replace(
          objects.map(({ decision, box }) => ({ label: decision, box: outOf(workspace.episode.crop, box) })),
        );
      this.#found = isWanted ? objects.length : 0;
    } catch {
      this.#found = 0;
    }
    this.#search = "done";
    this.#redraw();
  }
}
