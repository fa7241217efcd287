// The examples: how well they agree, those that look misfiled, and then each class.

import { service } from "../api/requests.js";
import { button, card, checkbox, fill, h, refill } from "../ui/dom.js";
import { count, percent } from "../ui/phrases.js";
import { failure } from "../ui/status.js";
import { acceptDrops, chooseFiles, dropZone } from "../uploads/files.js";
import { addClassInWords, describeClass, removeClass, renameClass } from "./classes.js";
import { gallery, tiles } from "./gallery.js";
import { goingBy, optionControls } from "./options.js";
import { reportSummary } from "./report.js";

const IMAGES_SHOWN = 24; // of a class, until more are asked for
const SUSPECTS_SHOWN = 12;
const CLASSES_SHOWN = 40;
const FRAMES = ""; // which no class is called

export class ExamplesPanel {
  #view;
  #workspace;
  #report = h("section.report", { "aria-label": "Report" });
  #options = h("div.stack.settings");
  #misfiled = h("div");
  #classes = h("div.classes");
  #rejects = h("div");
  #search = h("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class" });
  #filter = {};
  #classLimit = CLASSES_SHOWN;
  #limits = new Map();
  #sections = new Map();
  #known = "";
  #heat = false;

  constructor(view) {
    [this.#view, this.#workspace] = [view, view.workspace];
    this.#search.oninput = () => this.#narrow({ text: this.#search.value });
    const zone = dropZone("Add images or classes", "Drop folders here, or images onto a class.", (items) =>
      view.notices.receive(items),
    );
    const hint =
      "What each class is learned from, and how far each image is trusted. Open one, or tick several to move them.";
    this.element = card(
      "Examples",
      hint,
      this.#report,
      this.#misfiled,
      zone,
      this.#options,
      this.#search,
      this.#classes,
      this.#rejects,
    );
  }

  update() {
    // A filter made for other classes would hide a new or renamed one.
    if (this.#known !== (this.#known = JSON.stringify(this.#workspace.labels.toSorted()))) this.#filter = {};
    this.#narrow(this.#filter);
    this.#drawOptions();
    this.#drawReport();
    this.#drawRejects();
  }

  async #drawReport() {
    const { episode } = this.#workspace;
    const say = (text) => fill(this.#report, h("p.muted", text));
    for (const { accuracy } of this.#sections.values()) fill(accuracy);
    if (episode.class_count < 2)
      return say(
        episode.normal ? "Whatever departs from this class is flagged." : "With two classes, it can check itself.",
      );
    if (!episode.image_count) return say("It answers from words alone. A few images of each class will do better.");
    this.#report.ariaBusy = "true";
    try {
      const report = await this.#workspace.request("GET", ["report"]);
      if (episode !== this.#workspace.episode) return;
      refill(this.#report, () => reportSummary(report, (labels) => this.#narrow({ labels })));
      for (const { label, accuracy } of report.classes)
        fill(this.#section(label).accuracy, accuracy !== null && ` · ${percent(accuracy)} right`);
    } catch (error) {
      fill(this.#report, failure(error));
    } finally {
      this.#report.ariaBusy = null;
    }
  }

  async #drawRejects() {
    const { episode } = this.#workspace;
    const images = episode.reject_count ? await this.#workspace.images("reject").catch(() => []) : [];
    if (episode !== this.#workspace.episode) return;
    const heading = h(
      "header",
      h("h3", "None of the classes"),
      h("span.muted", "Images like these are answered as unknown."),
    );
    refill(
      this.#rejects,
      () =>
        images.length > 0 &&
        h("section.group", { "aria-label": "None of the classes" }, heading, gallery(this.#view, images)),
    );
  }

  get #takesWords() {
    return service().has_words && !this.#workspace.episode.normal;
  }

  #drawOptions() {
    const { episode } = this.#workspace;
    const showHeat = (shown) => {
      this.#heat = shown;
      this.#draw();
    };
    const controls = optionControls(this.#view, () => this.#drawOptions());
    refill(this.#options, () => [
      goingBy(episode),
      h("div.actions.options", { role: "group", "aria-label": "Options" }, controls),
      h("p.muted.small", "Changing an option makes a new version. Tagged versions stay as they are."),
      h(
        "div.actions.options",
        this.#takesWords && button("small", "Add a class in words", () => addClassInWords(this.#workspace)),
        episode.image_count > 0 && episode.task !== "objects" && checkbox("Heat maps", this.#heat, showHeat),
      ),
    ]);
  }

  #frames() {
    const frames = [...this.#workspace.support.values()].filter(({ objects }) => objects);
    const caption = ({ objects }) => h("span.caption", count(objects.length, "object"));
    const heading = h("header", h("h3", "Frames"), h("span.muted", "Open one to correct its boxes."));
    const shown = this.#some(FRAMES, frames, IMAGES_SHOWN, { caption });
    return frames.length > 0 && h("section.group", { "aria-label": "Frames" }, heading, shown);
  }

  /** A class keeps its section across redraws: the browser remembers its height, so the page doesn't jump. */
  #section(label) {
    if (!this.#sections.has(label)) {
      const add = (items) => this.#view.notices.receive(items, { onto: label });
      const element = acceptDrops(h("section.group.class", { "aria-label": label }), add);
      this.#sections.set(label, { element, add, accuracy: h("span") });
    }
    return this.#sections.get(label);
  }

  #narrow(filter) {
    this.#filter = filter;
    this.#search.value = filter.text ?? "";
    this.#draw();
  }

  #draw() {
    const classes = this.#workspace.episode.classes.map(({ label, description, support }) => ({
      label,
      description,
      images: support.map((image) => ({ ...image, label, role: "support" })),
    }));
    const { labels, text = "" } = this.#filter;
    const found = classes.filter(
      ({ label }) => labels?.includes(label) ?? label.toLowerCase().includes(text.trim().normalize().toLowerCase()),
    );
    const hidden = found.length - this.#classLimit;
    const showMore = () => {
      this.#classLimit *= 2;
      this.#draw();
    };
    this.#search.hidden = classes.length < 8 && !text;
    refill(this.#misfiled, () =>
      this.#suspects(found.flatMap(({ images }) => images.filter(({ suspect }) => suspect))),
    );
    refill(this.#classes, () => [
      found.length === classes.length && this.#frames(),
      found.slice(0, this.#classLimit).map((group) => this.#group(group)),
      !found.length && h("p.muted", classes.length ? "No class matches." : "There are no examples yet."),
      hidden > 0 && button("", `Show more of the other ${hidden} classes`, showMore, { "data-key": "more" }),
      found.length < classes.length && button("", "Show all classes", () => this.#narrow({})),
    ]);
    this.#view.thumbnails.prune();
  }

  /** Some of the images, and a button for more. */
  #some(key, images, first, options) {
    const most = this.#limits.get(key) ?? first;
    const more = () => {
      this.#limits.set(key, Math.max(200, 2 * most));
      this.#draw();
    };
    const rest =
      images.length > most &&
      button("link", `Show more of the other ${images.length - most}`, more, { "data-key": `more/${key}` });
    return [tiles(this.#view, images.slice(0, most), options), rest];
  }

  #suspects(images) {
    const options = { scope: "suspect/", caption: ({ label }) => h("bdi.caption", `in ${label}`) };
    const heading = h(
      "header",
      h("h3", count(images.length, "image looks misfiled", "images look misfiled")),
      h("span.muted", "They count for little as they are."),
    );
    images.sort((one, other) => one.significance - other.significance);
    return (
      images.length > 0 &&
      h(
        "section.group.suspects",
        { "aria-label": "Looks misfiled" },
        heading,
        this.#some(null, images, SUSPECTS_SHOWN, options),
      )
    );
  }

  #group({ label, description, images }) {
    const workspace = this.#workspace;
    const { element, add, accuracy } = this.#section(label);
    const ofObjects = workspace.episode.task === "objects";
    const action = (text, run) => button("quiet", text, run, { "aria-label": `${text} ${label}` });
    const actions = [
      !ofObjects && action("Add", () => chooseFiles(add)),
      !ofObjects && images.length > 0 && action("Select", () => this.#view.selection.set(images, true)),
      (this.#takesWords || description !== null) && action("Describe", () => describeClass(workspace, label)),
      action("Rename", () => renameClass(workspace, label)),
      action("Remove", () => removeClass(workspace, label)),
    ];
    const heading = h(
      "header",
      h("h3", label),
      label === workspace.episode.normal && h("span.badge.good", "Normal"),
      h("span.muted", count(images.length, ofObjects ? "object" : "image"), accuracy),
      h("div.actions", actions),
    );
    const shown = this.#some(label, images, IMAGES_SHOWN, { heat: this.#heat && !ofObjects });
    return fill(element, heading, description && h("p.muted.small", h("q", description)), shown);
  }
}
