// Labelling a pile: one image at a time as it is offered, by keyboard or touch, or many by ticking them.

import { button, card, fill, h, refill, select } from "../ui/dom.js";
import { dropZone } from "../uploads/files.js";
import { tiles } from "../examples/gallery.js";
import { askClass } from "../episode/naming.js";
import { Status } from "../ui/status.js";
import { count, percent } from "../ui/phrases.js";

const OFFERED = 25;
const KEYED = 9;
const PURPOSES = [
  ["support", "to teach: the most useful first"],
  ["holdout", "to check with: picked at random"],
];

export class LabelPanel {
  #view;
  #workspace;
  #status = new Status();
  #offer = h("section.offer", { "aria-label": "Next to label", tabIndex: -1 });
  #coming = h("div.gallery");
  #role = "support";
  #queue = [];
  #skipped = new Set();
  #sending = new Set();
  #keyed = []; // a class keeps its key for as long as it exists
  #loads = 0;

  constructor(view) {
    const { workspace, signal } = (this.#view = view);
    this.#workspace = workspace;
    const zone = dropZone("Drop unlabelled photos", "Files, folders or a zip.", (items) =>
      view.notices.receive(items, { role: "pool" }),
    );
    const purpose = select("Label images", PURPOSES, this.#role, (role) => this.#restart(role));
    const hint = "A few labels on the right images teach as much as many on any.";
    this.element = card("Label", hint, this.#status.element, this.#offer, purpose, zone, this.#coming);
    addEventListener("keydown", (event) => this.#press(event), { signal });
    workspace.addEventListener("unmoved", ({ detail: [image] }) => image.role === "pool" && this.#offerFirst(image), {
      signal,
    });
  }

  async update() {
    const load = ++this.#loads;
    if (this.#sending.size) return;
    try {
      const pool = await this.#offers();
      if (load !== this.#loads || this.#sending.size) return;
      // What is on screen stays, with its guess, or a key that is on its way would answer for something else.
      const [shown] = this.#queue;
      const isInUse = shown && pool.length > 0 && !this.#workspace.leftThePool.has(shown.id);
      const rest = pool.filter(({ id }) => !this.#skipped.has(id) && !(isInUse && id === shown.id));
      const guessed =
        isInUse && !this.#workspace.labels.includes(shown.label) && pool.find(({ id }) => id === shown.id);
      this.#queue = isInUse ? [guessed || shown, ...rest] : rest;
      this.#draw();
    } catch (error) {
      this.#status.fail(error);
    }
  }

  /** The order that teaches best favours odd images, so a holdout taken from it would misjudge the classifier. */
  async #offers() {
    const { pool_count: size } = this.#workspace.episode;
    if (!size) return [];
    if (this.#role === "support") return this.#workspace.images("pool", OFFERED + this.#skipped.size);
    const places = new Set(Array.from({ length: size <= OFFERED ? 0 : 4 }, () => Math.floor(Math.random() * size)));
    const pages = places.size ? [...places].map((cursor) => ({ cursor, limit: 1 })) : [{ limit: OFFERED }];
    const found = await Promise.all(pages.map((query) => this.#workspace.request("GET", ["pool"], { query })));
    const shuffled = found
      .flatMap(({ images }) => images)
      .map((image) => [Math.random(), image])
      .sort(([a], [b]) => a - b);
    return shuffled.map(([, image]) => ({ ...image, label: null, role: "pool" }));
  }

  #restart(role) {
    [this.#role, this.#queue] = [role, []];
    this.#skipped.clear();
    this.update();
  }

  #offerFirst(image) {
    this.#queue = [image, ...this.#queue.filter(({ id }) => id !== image.id)];
    this.#draw();
  }

  /** The next image shows at once. If the label doesn't arrive, this one comes back. */
  async #give(role, label) {
    const image = this.#queue.shift();
    this.#sending.add(image);
    if (label && !this.#keyed.includes(label) && this.#keyed.length < KEYED) this.#keyed.push(label);
    this.#draw();
    try {
      await this.#workspace.move([image], role, label);
      this.#status.clear();
    } catch (error) {
      if (error.code !== "image_not_found") this.#offerFirst(image);
      this.#status.fail({ message: `${image.name} was not labelled. ${error.message}` });
    }
    this.#sending.delete(image);
    this.update();
  }

  /** Each is [key, text, work]. */
  #choices() {
    const [image] = this.#queue;
    const { labels } = this.#workspace;
    if (!this.#sending.size)
      this.#keyed = [...new Set([...this.#keyed.filter((label) => labels.includes(label)), ...labels])].slice(0, KEYED);
    const give = (label) => this.#give(this.#role, label);
    const other = async () => {
      const label = await askClass(`What does ${image.name} show?`, { labels, text: "Label", run: (name) => name });
      if (!label) return;
      this.#offerFirst(image);
      give(label);
    };
    const skip = () => {
      this.#skipped.add(this.#queue.shift().id);
      this.#draw();
      if (this.#queue.length < OFFERED / 2) this.update();
    };
    return [
      labels.includes(image.label) && ["Enter", `Yes, ${image.label}`, () => give(image.label)],
      ...this.#keyed.map((label, place) => [String(place + 1), label, () => give(label)]),
      ["N", labels.length > KEYED ? "Another class…" : "New class…", other],
      this.#role === "support" && ["X", "None of the classes", () => this.#give("reject")],
      ["S", "Skip", skip],
    ].filter(Boolean);
  }

  #press(event) {
    const isElsewhere = event.target.matches?.(
      event.key === "Enter" ? "a, button, input, select, summary" : "input:not([type=checkbox])",
    );
    const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.repeat || isElsewhere;
    if (this.element.hidden || isTaken || document.querySelector("dialog")) return;
    const choices = [["U", "", () => this.#view.selection.undo()], ...(this.#queue.length ? this.#choices() : [])];
    const [, , work] = choices.find(([key]) => key.toLowerCase() === event.key.toLowerCase()) ?? [];
    if (!work) return;
    event.preventDefault();
    this.#offer.focus({ preventScroll: true });
    work();
  }

  #draw() {
    const [image, ...coming] = this.#queue;
    const left = Math.max(0, this.#workspace.episode.pool_count - this.#sending.size);
    const guess = ({ label, confidence }) => h("bdi.caption", label ? `${label}? ${percent(confidence)}` : "");
    refill(
      this.#coming,
      () =>
        this.#role === "support" &&
        coming.length > 0 && [
          h("h3", "Coming up"),
          tiles(this.#view, coming.slice(0, OFFERED - 1), { caption: guess }),
        ],
    );
    const hadFocus =
      this.#offer.contains(document.activeElement) || document.activeElement.matches("main, body, .tabs a");
    if (!image) {
      const again =
        left > 0 &&
        this.#skipped.size > 0 &&
        button("", "Offer the skipped ones again", () => this.#restart(this.#role));
      return fill(
        this.#offer,
        h("p.muted", left ? `${count(left, "image")} left. ` : "Nothing is waiting for a label.", again),
      );
    }
    const choice = ([key, text, work]) =>
      button(key === "Enter" ? "primary" : "", [h("kbd", { ariaHidden: "true" }, key), h("bdi", text)], work, {
        "aria-keyshortcuts": key,
      });
    const picture = this.#view.thumbnails.show(image);
    picture.classList.add("large");
    const choices = this.#choices();
    const question =
      choices[0][0] === "Enter"
        ? `Is this ${image.label}? It is ${percent(image.confidence)} sure.`
        : "What does this show?";
    const side = [
      h("h3", { ariaLive: "polite" }, question),
      h("div.choices", choices.map(choice)),
      h("p.muted", `${count(left, "image")} left. U undoes the last label.`),
    ];
    fill(this.#offer, h("figure", picture, h("figcaption", image.name)), h("div", side));
    if (hadFocus) this.#offer.focus({ preventScroll: true }); // so that Enter accepts, and repeats no button
    this.#view.thumbnails.prune();
  }
}
