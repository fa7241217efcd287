// The support: the report, then each class as thumbnails with their significance.

import { request } from "./api.js";
import { askText, confirm } from "./dialog.js";
import { bar, button, count, fill, h, percent, refill } from "./dom.js";
import { acceptDrops, choose, dropZone } from "./files.js";
import { editSupportImage } from "./labelling.js";
import { reportSummary } from "./report.js";
import { Status } from "./status.js";
import { upload } from "./upload.js";

const IMAGES_SHOWN = 24; // of a class, besides its suspects, until all are asked for
const CLASSES_SHOWN = 100;

export class SupportPanel {
  status = new Status();
  #view;
  #report = h("section.report", { "aria-label": "Report" });
  #classes = h("div.classes");
  #search = h("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class" });
  #suspects = button("toggle", "", () => this.#narrow({ suspects: !this.#filter.suspects }));
  #filter = {};
  #classLimit = CLASSES_SHOWN;
  #expanded = new Set();
  #sections = new Map();

  constructor(view) {
    this.#view = view;
    this.#search.oninput = () => this.#narrow({ text: this.#search.value });
    const add = (items) => this.#add(items, this.status);
    const hint = "The images that define each class, with their significance. Click one to move or remove it.";
    this.element = h(
      "section.card.support",
      { tabIndex: -1, "aria-label": "Support" },
      h("header", h("h2", "Support"), h("p.muted", hint)),
      this.#report,
      dropZone("Add images or classes", "Drop folders here, or images onto a class.", add),
      this.status.element,
      h("div.filters", this.#search, this.#suspects),
      this.#classes,
    );
  }

  async update() {
    const { episode } = this.#view;
    this.#draw();
    this.#report.ariaBusy = "true";
    let content;
    try {
      const report = episode.image_count ? await request("GET", this.#view.path("report")) : { accuracy: null };
      content = reportSummary(report, (labels) => this.#narrow({ labels }));
      if (episode !== this.#view.episode) return;
      for (const { label, accuracy } of report.classes ?? []) {
        fill(this.#section(label).accuracy, accuracy !== null && ` · ${percent(accuracy)} right`);
      }
    } catch (error) {
      content = h("p.error", `The report is not available. ${error.message}`);
    }
    fill(this.#report, content).ariaBusy = null;
  }

  async #add(items, status, label) {
    const outcome = await upload(items, status, { episode: this.#view.episode, label });
    this.#view.show(outcome.episode);
    status.finish(outcome);
  }

  /** A class keeps its section across redraws: the browser remembers its height, so the page doesn't jump. */
  #section(label) {
    if (!this.#sections.has(label)) {
      const status = new Status();
      const add = (items) => this.#add(items, status, label);
      const element = acceptDrops(h("section.class", { "aria-label": label }), add);
      this.#sections.set(label, { element, status, add, accuracy: h("span") });
    }
    return this.#sections.get(label);
  }

  #narrow(filter) {
    this.#filter = filter;
    this.#search.value = filter.text ?? "";
    this.#draw();
  }

  #draw() {
    const { classes } = this.#view.episode;
    const suspects = classes.flatMap(({ support }) => support.filter((image) => image.suspect)).length;
    if (!suspects) this.#filter.suspects = false;
    this.#suspects.textContent = suspects ? count(suspects, "suspect image") : "No suspect images";
    Object.assign(this.#suspects, { disabled: !suspects, ariaPressed: String(Boolean(this.#filter.suspects)) });

    const found = classes.filter((group) => this.#matches(group));
    const hidden = found.length - this.#classLimit;
    const showMore = () => {
      this.#classLimit += CLASSES_SHOWN;
      this.#draw();
    };
    refill(this.#classes, () => [
      found.slice(0, this.#classLimit).map((group) => this.#group(group)),
      !found.length && h("p.muted", classes.length ? "No class matches." : "This episode has no images."),
      hidden > 0 && button("", `Show more of the other ${hidden} classes`, showMore, { "data-key": "more" }),
      found.length < classes.length && button("", "Show all classes", () => this.#narrow({})),
    ]);
    this.#view.thumbnails.prune();
  }

  #matches({ label, support }) {
    const { labels, suspects, text = "" } = this.#filter;
    if (labels) return labels.includes(label);
    if (suspects) return support.some((image) => image.suspect);
    return label.toLowerCase().includes(text.trim().normalize().toLowerCase());
  }

  #group({ label, support }) {
    const limit = this.#expanded.has(label) ? Infinity : IMAGES_SHOWN;
    const shown = support.filter((image, place) => image.suspect || place < limit);
    const { element, status, add, accuracy } = this.#section(label);
    const action = (text, run) =>
      button("quiet", text, run, { "aria-label": `${text} ${label}`, "data-key": `${text}/${label}` });
    const expand = () => {
      this.#expanded.add(label);
      this.#draw();
    };
    return fill(
      element,
      h(
        "header",
        h("h3", label),
        h("span.muted", count(support.length, "image"), accuracy),
        h(
          "div.actions",
          action("Add", () => choose(add)),
          action("Rename", () => this.#rename(label)),
          action("Remove", () => this.#remove(label, support.length)),
        ),
      ),
      h("div.tiles", shown.map((image) => this.#tile(image, label))),
      shown.length < support.length && button("link", `Show all ${support.length}`, expand),
      status.element,
    );
  }

  #tile(image, label) {
    const significance = image.significance.toFixed(2);
    const description = `${image.name}, significance ${significance}${image.suspect ? ", suspect" : ""}`;
    const content = [
      this.#view.thumbnails.show(image),
      image.suspect && h("span.badge.warn", "Suspect"),
      h("span.significance", bar(image.significance), significance),
    ];
    return button(image.suspect ? "tile.suspect" : "tile", content, () => editSupportImage(this.#view, image, label), {
      title: image.name,
      "aria-label": description,
      "data-key": image.id,
    });
  }

  async #rename(label) {
    const rename = (to, merge) =>
      this.#view.change("PATCH", this.#view.path(), { json: { rename_classes: { [label]: to }, merge } });
    const isTaken = (to) => to !== label && this.#view.labels.includes(to);
    const run = (to) => (isTaken(to) ? to : rename(to, false));
    const taken = await askText(`Rename ${label}`, { label: "Label", text: "Save", value: label, run });
    if (taken) {
      confirm(`Merge ${label} into ${taken}?`, "That class exists already. The two become one.", "Merge", () =>
        rename(taken, true),
      );
    }
  }

  #remove(label, images) {
    confirm(`Remove ${label}?`, `The class goes for good, with its ${count(images, "image")}.`, "Remove class", () =>
      this.#view.change("DELETE", this.#view.path("support"), { query: { label } }),
    );
  }
}
