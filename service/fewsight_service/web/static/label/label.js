// Labelling a pile: one image at a time as it is offered, by keyboard or touch, or many by ticking them.

import { tiles } from "../examples/gallery.js";
import { button, card, DOUBLE_TAP, fill, h, keyed, refill, select } from "../ui/dom.js";
import { count, percent } from "../ui/phrases.js";
import { Status } from "../ui/status.js";
import { dropZone } from "../uploads/files.js";
import { OFFERED, offers } from "./offers.js";
import { ClassQuestion, ObjectsQuestion } from "./questions.js";

const FETCHED_AHEAD = 3;
const PURPOSES = [
  ["support", "to teach: the most useful first"],
  ["holdout", "to check with: picked at random"],
];
const MARKINGS = [
  [false, "with one class"],
  [true, "with a box around each object"],
];

export class LabelPanel {
  #view;
  #workspace;
  #status = new Status();
  #figure = h("figure");
  #side = h("div");
  #offer = h("section.stage.offer", { "aria-label": "Next to label", tabIndex: -1 }, this.#figure, this.#side);
  #modes = h("div.actions.options");
  #coming = h("div.gallery");
  #role;
  #boxes;
  #queue = [];
  #shown = null; // {image, question, isSeen}
  #skipped = new Set();
  #sending = new Map(); // each image's labels
  #loads = 0;
  #answeredAt = -Infinity;

  constructor(view) {
    const { workspace, signal } = (this.#view = view);
    this.#workspace = workspace;
    ({ labelling: this.#role = "support", boxes: this.#boxes = false } = workspace.memory.notes);
    const zone = dropZone("Drop unlabelled photos", "Files, folders or a zip.", (items) =>
      view.notices.receive(items, { role: "pool" }),
    );
    const hint = "A few labels on the right images teach as much as many on any.";
    this.element = card("Label", hint, this.#offer, this.#status.element, this.#modes, zone, this.#coming);
    addEventListener("keydown", (event) => this.#press(event), { signal });
    const bringBack = ({ detail: image }) => image && this.#offerFirst(image);
    const letGo = ({ detail: ids }) => {
      this.#queue = this.#queue.filter(({ id }) => !ids.has(id));
      if (this.#shown) this.#draw();
    };
    workspace.addEventListener("undone", bringBack, { signal });
    workspace.addEventListener("left", letGo, { signal });
  }

  async update() {
    const load = ++this.#loads;
    if (this.#queue.length) this.#draw();
    if (this.#sending.size && this.#queue.length) return;
    try {
      const workspace = this.#workspace;
      const [pool] = await Promise.all([
        offers(workspace, this.#role, this.#skipped.size),
        workspace.images("holdout"),
      ]);
      if (load !== this.#loads) return;
      // What is on screen stays, with its guess, or a key that is on its way would answer for something else.
      const shown = pool.length > 0 && this.#queue[0];
      const passed = new Set([...this.#skipped, shown?.id, ...[...this.#sending.keys()].map(({ id }) => id)]);
      if (shown && !workspace.labels.includes(workspace.currentLabel(shown.label)))
        Object.assign(
          shown,
          pool.find(({ id }) => id === shown.id),
        );
      this.#queue = [shown, ...pool.filter(({ id }) => !passed.has(id))].filter(Boolean);
      this.#draw();
    } catch (error) {
      this.#status.fail(
        error,
        button("", "Try again", () => (this.#status.clear(), this.update())),
      );
    }
  }

  get #labels() {
    const sent = [...this.#sending.values()].flat().map((label) => this.#workspace.currentLabel(label));
    return [...new Set([...this.#workspace.knownLabels, ...sent])];
  }

  get #marksObjects() {
    const { task, normal } = this.#workspace.episode;
    return task === "objects" || (this.#boxes && !normal);
  }

  #restart(notes = {}) {
    ({ labelling: this.#role = this.#role, boxes: this.#boxes = this.#boxes } = notes);
    this.#workspace.memory.note(notes);
    this.#queue = [];
    this.#skipped.clear();
    this.#draw();
    this.update().then(() => this.#offer.scrollIntoView({ block: "nearest" }));
  }

  #offerFirst(image) {
    this.#skipped.delete(image.id);
    this.#queue = [{ ...image }, ...this.#queue.filter(({ id }) => id !== image.id)];
    this.#draw();
  }

  #takeOut(image) {
    this.#queue = this.#queue.filter(({ id }) => id !== image.id);
    this.#answeredAt = performance.now();
    this.#draw();
  }

  /** The next image shows at once. If the answer doesn't arrive, this one comes back. */
  async #answer(image, labels, send) {
    this.#sending.set(image, labels);
    this.#status.clear();
    this.#takeOut(image);
    try {
      await send(image);
      this.#sending.delete(image);
    } catch (error) {
      this.#sending.delete(image);
      if (!["image_not_found", "image_moved"].includes(error.code)) this.#offerFirst(image);
      this.#status.fail({ message: `${image.name} was not labelled. ${error.message}` });
    }
    this.update();
  }

  #skip(image) {
    this.#skipped.add(image.id);
    this.#workspace.history.add({ text: `Skipped ${image.name}.`, detail: image });
    this.#workspace.tell();
    this.#takeOut(image);
    if (this.#queue.length < OFFERED / 2) this.update();
  }

  #choices() {
    const { image, question } = this.#shown;
    return [...question.choices(), ["S", "Skip", () => this.#skip(image)]];
  }

  /** No answer counts for a picture that the user can't have seen: one that hasn't come, or is under a double tap. */
  #choose(work, { detail: taps }) {
    if (!this.#shown.isSeen || (taps && performance.now() - this.#answeredAt < DOUBLE_TAP)) return;
    try {
      work();
    } catch (error) {
      this.#status.fail(error);
    }
  }

  #press(event) {
    const isElsewhere = event.target.matches?.(
      event.key === "Enter" ? "a, button, input, select, summary" : "input:not([type=checkbox])",
    );
    const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.defaultPrevented;
    if (this.element.hidden || isTaken || isElsewhere || document.querySelector("dialog")) return;
    const pressed = event.key.toLowerCase();
    const choices = this.#shown ? [...this.#shown.question.classChoices(), ...this.#choices()] : [];
    const [, , work] = choices.find(([key]) => key.toLowerCase() === pressed) ?? [];
    if (!work && pressed !== "u") return;
    event.preventDefault();
    this.#offer.focus({ preventScroll: true });
    if (work) this.#choose(work, {});
    else this.#view.dock.undo();
  }

  /** The picture and its question are made once, so that a redraw loses no box. */
  #show(image) {
    const [workspace, Question] = [this.#workspace, this.#marksObjects ? ObjectsQuestion : ClassQuestion];
    if (this.#shown?.image === image && this.#shown.question instanceof Question) return;
    const picture = h("span.picture.large");
    const question = new Question({
      workspace,
      image,
      role: this.#role,
      answer: (...given) => this.#answer(...given),
      labels: () => this.#labels,
      redraw: () => this.#draw(),
    });
    const shown = (this.#shown = { image, question, isSeen: false });
    this.#offer.ariaBusy = "true";
    const onSeen = () => shown === this.#shown && ((shown.isSeen = true), (this.#offer.ariaBusy = null));
    this.#view.thumbnails
      .load(picture, image)
      .then(() => question.attach?.(picture))
      .catch(() => picture.classList.add("missing"))
      .then(onSeen);
    const mode = this.#role === "holdout" ? h("span.badge.warn", "For the holdout") : h("span.badge.good", "To teach");
    fill(this.#figure, picture, h("figcaption", mode, " ", h("span.name", image.name)));
    for (const next of this.#queue.slice(1, 1 + FETCHED_AHEAD)) this.#view.thumbnails.url(next).catch(() => {});
  }

  #draw() {
    const [image, ...coming] = this.#queue;
    const { episode } = this.#workspace;
    const left = Math.max(0, episode.pool_count - this.#sending.size);
    const hadFocus = document.activeElement.matches("main, body, .tabs a, .offer, .offer .choices *, .offer .marks *");
    const isNew = image !== this.#shown?.image;
    this.#drawAround(coming);
    this.#figure.hidden = !image;
    this.#offer.classList.toggle("frames", this.#marksObjects);
    if (!image) {
      [this.#shown, this.#offer.ariaBusy] = [null, null];
      const again =
        left > 0 && this.#skipped.size > 0 && button("", "Offer the skipped ones again", () => this.#restart());
      return fill(
        this.#side,
        h("p.muted", left ? `${count(left, "image")} left. ` : "Nothing is waiting for a label.", again),
      );
    }
    this.#show(image);
    const { question } = this.#shown;
    question.update?.();
    const choice = ([key, text, work]) =>
      text && keyed(key === "Enter" ? "primary" : "", key, text, (event) => this.#choose(work, event));
    const held = this.#role === "holdout" ? `${count(episode.holdout_count, "image")} in the holdout, and ` : "";
    const scrolled = this.#side.querySelector(".of-classes")?.scrollTop;
    const [classes, others] = [h("div.choices.of-classes", question.classChoices().map(choice)), this.#choices()];
    const accept = others[0][0] === "Enter" && others.shift();
    refill(this.#side, () => [
      h("h3", { ariaLive: "polite" }, question.heading()),
      accept && h("div.choices.accept", choice(accept)),
      question.controls ?? classes,
      h("div.choices.others", others.map(choice)),
      h("p.muted", `${held}${count(left, "image")} left.`, h("span.keys", " U undoes the last answer.")),
    ]);
    classes.scrollTop = scrolled;
    if (hadFocus && isNew) this.#offer.focus({ preventScroll: true }); // so that Enter accepts, and repeats no button
  }

  #drawAround(coming) {
    const { task, normal, class_count: classes } = this.#workspace.episode;
    refill(this.#modes, () => [
      select("Label images", PURPOSES, this.#role, (labelling) => this.#restart({ labelling })),
      task !== "objects" && !normal && select("Mark each", MARKINGS, this.#boxes, (boxes) => this.#restart({ boxes })),
    ]);
    const caption = ({ label, confidence }) =>
      h("bdi.caption", label && classes > 1 ? `${this.#workspace.currentLabel(label)}? ${percent(confidence)}` : "");
    const isShown = this.#role === "support" && coming.length > 0;
    refill(
      this.#coming,
      () => isShown && [h("h3", "Coming up"), tiles(this.#view, coming.slice(0, OFFERED - 1), { caption })],
    );
    this.#view.thumbnails.prune();
  }
}
