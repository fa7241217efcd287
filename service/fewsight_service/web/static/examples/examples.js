// The examples: how well they agree, those that look misfiled, and then each class.

import { confirm } from "../ui/dialog.js";
import { button, card, checkbox, fill, h, refill, select } from "../ui/dom.js";
import { acceptDrops, chooseFiles, dropZone } from "../uploads/files.js";
import { gallery, tiles } from "./gallery.js";
import { askClass } from "../episode/naming.js";
import { reportSummary } from "./report.js";
import { failure } from "../ui/status.js";
import { count, percent } from "../ui/phrases.js";

const IMAGES_SHOWN = 24; // of a class, until more are asked for
const SUSPECTS_SHOWN = 12;
const CLASSES_SHOWN = 40;
const NORMAL_SHARES = [0.5, 0.8, 0.9, 0.95, 0.99];
const FAMILIARITIES = [0, 0.01, 0.02, 0.05, 0.1, 0.2];

export class ExamplesPanel {
  #view;
  #workspace;
  #report = h("section.report", { "aria-label": "Report" });
  #options = h("div.actions.options");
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

  #drawOptions() {
    const { episode } = this.#workspace;
    const { normal, detail, class_count: classes } = episode;
    const { status } = this.#view.notices;
    const set = (name) => async (value) => {
      const what = name === "unknown_below" ? "what counts as unknown" : "how defects are looked for";
      await status.attempt(() => {
        status.progress("Studying the examples…");
        return this.#workspace.edit(`Changed ${what}.`, "PATCH", [], { json: { [name]: value } });
      });
      this.#drawOptions();
    };
    const chooseShare = (text, name, usual) => {
      const shares = [...new Set([...usual, episode[name]])].sort((one, other) => one - other);
      const choices = shares.map((share) => [share, `${Number((100 * share).toPrecision(6))}%`]);
      return select(text, choices, episode[name], set(name));
    };
    const showHeat = (shown) => {
      this.#heat = shown;
      this.#draw();
    };
    const candidates = [
      [null, "none: not looking for defects"],
      ...this.#workspace.labels.map((label) => [label, label]),
    ];
    refill(
      this.#options,
      () =>
        classes > 0 && [
          select("Normal class", candidates, normal, set("normal")),
          normal &&
            select(
              "Detail",
              [
                ["standard", "standard"],
                ["high", "high: slower, for tiny defects"],
              ],
              detail,
              set("detail"),
            ),
          normal && chooseShare("Parts expected to be good", "normal_share", NORMAL_SHARES),
          chooseShare("Unknown under a familiarity of", "unknown_below", FAMILIARITIES),
          checkbox("Heat maps", this.#heat, showHeat),
        ],
    );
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
    const classes = this.#workspace.episode.classes.map(({ label, support }) => ({
      label,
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
    refill(this.#classes, () => [
      this.#suspects(found.flatMap(({ images }) => images.filter(({ suspect }) => suspect))),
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

  #group({ label, images }) {
    const { element, add, accuracy } = this.#section(label);
    const action = (text, run) => button("quiet", text, run, { "aria-label": `${text} ${label}` });
    const actions = [
      action("Add", () => chooseFiles(add)),
      action("Select", () => this.#view.selection.set(images, true)),
      action("Rename", () => this.#rename(label)),
      action("Remove", () => this.#remove(label, images.length)),
    ];
    const normal = label === this.#workspace.episode.normal && h("span.badge.good", "Normal");
    const heading = h(
      "header",
      h("h3", label),
      normal,
      h("span.muted", count(images.length, "image"), accuracy),
      h("div.actions", actions),
    );
    return fill(element, heading, this.#some(label, images, IMAGES_SHOWN, { heat: this.#heat }));
  }

  async #rename(label) {
    const {
      labels,
      episode: { etag: seen },
    } = this.#workspace;
    const rename = (to, merge) =>
      this.#workspace.edit(`${merge ? "Merged" : "Renamed"} ${label}.`, "PATCH", [], {
        json: { rename_classes: { [label]: to }, merge },
        seen,
      });
    const run = (to) => (to !== label && labels.includes(to) ? to : rename(to, false));
    const taken = await askClass(`Rename ${label}`, { labels, except: label, value: label, text: "Save", run });
    if (taken)
      confirm(`Merge ${label} into ${taken}?`, "That class exists already. The two become one.", "Merge", () =>
        rename(taken, true),
      );
  }

  #remove(label, images) {
    const { etag: seen, normal } = this.#workspace.episode;
    confirm(`Remove ${label}?`, `The class goes, with its ${count(images, "image")}.`, "Remove class", () => {
      if (label === normal) throw new Error("This is the normal class. First choose another, or none.");
      return this.#workspace.edit(`Removed ${label}.`, "DELETE", ["support"], { query: { label }, seen });
    });
  }
}
