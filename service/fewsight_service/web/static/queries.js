// Queries and their answers. A query is {file, path, prediction}; one that came in a zip has no file.

import { request } from "./api.js";
import { bar, button, count, fill, h, percent, refill } from "./dom.js";
import { batches, dropZone, multipart, sift } from "./files.js";
import { correctAnswer } from "./labelling.js";
import { Status } from "./status.js";
import { paint } from "./thumbnails.js";
import { withZipEncoding } from "./upload.js";

const BATCH = 8;
const ASKED_AGAIN = 24; // the newest queries, whenever the episode changes
const SCORES_SHOWN = 3;

export class QueryPanel {
  #view;
  #status = new Status();
  #list = h("div.answers");
  #footer = h("div");
  #queries = [];
  #work = Promise.resolve();

  constructor(view) {
    this.#view = view;
    this.element = h(
      "section.card.queries",
      { tabIndex: -1, "aria-label": "Classify" },
      h("header", h("h2", "Classify"), h("p.muted", "Try new images. A corrected answer joins the support.")),
      dropZone("Drop images here", "They are not stored.", (items) => this.classify(items)),
      this.#status.element,
      this.#list,
      this.#footer,
    );
  }

  classify(items) {
    this.#enqueue(async () => {
      const { images, zips, warnings } = sift(await items);
      const group = h("div");
      this.#list.prepend(group);
      let done = 0;
      const add = (queries) => {
        this.#queries.splice(done, 0, ...queries);
        done += queries.length;
        group.append(...queries.map((query) => this.#draw(query)));
        fill(this.#footer, button("", "Clear answers", () => this.clear()));
      };
      for (const batch of batches(images, BATCH)) {
        this.#status.progress(`Classifying ${count(images.length, "image")}: ${done} done`, done / images.length);
        await this.#answer(batch);
        if (!group.isConnected) return this.#status.clear();
        add(batch);
      }
      for (const { file } of zips) {
        this.#status.progress(`Classifying the images in ${file.name}…`);
        const { predictions, version } = await withZipEncoding(file, (query) => this.#ask(file, query));
        add(predictions.map((prediction) => ({ path: prediction.name, prediction, version })));
      }
      this.#status.finish({ warnings });
    });
  }

  /** After a change to the episode: the newest answers are renewed, and the others marked as old. */
  update() {
    if (!this.#queries.length) return;
    this.#enqueue(async () => {
      const old = this.#queries.filter((query) => this.#isOld(query));
      const renewed = old.filter((query) => query.file && this.#queries.indexOf(query) < ASKED_AGAIN);
      try {
        for (const batch of batches(renewed, BATCH)) await this.#answer(batch);
      } finally {
        old.forEach((query) => this.#draw(query));
        this.#view.thumbnails.prune();
      }
    });
  }

  clear() {
    for (const { preview } of this.#queries.splice(0)) URL.revokeObjectURL(preview);
    fill(this.#list);
    refill(this.#footer, () => []);
  }

  #enqueue(work) {
    this.#work = this.#work.then(() => this.#status.attempt(work));
  }

  #ask(body, query) {
    return request("POST", this.#view.path("classify"), { body, query });
  }

  async #answer(batch) {
    try {
      const { predictions, version } = await this.#ask(multipart(batch));
      batch.forEach((query, index) => Object.assign(query, { prediction: predictions[index], version }));
    } catch (error) {
      if (error.errors?.length !== batch.length) throw error;
      batch.forEach((query, index) => (query.prediction = { error: error.errors[index] }));
    }
  }

  #isOld({ prediction, version }) {
    return !prediction.error && version < this.#view.episode.version;
  }

  #preview(query) {
    if (!query.file || query.prediction.error) return h("span.picture.missing");
    query.preview ??= URL.createObjectURL(query.file);
    return paint(h("span.picture"), query.preview);
  }

  #draw(query) {
    const { path, prediction } = query;
    query.element ??= h("article.answer", { "aria-label": path });
    const body = prediction.error ? h("p.error", prediction.error.message) : this.#verdict(query);
    const figure = h("figure", this.#preview(query), h("figcaption", { title: path }, path));
    refill(query.element, () => [figure, h("div", body)]);
    return query.element;
  }

  #verdict(query) {
    const { label, confidence, scores, unknown, stage, evidence } = query.prediction;
    const onAdded = (to) => (query.addedTo = to);
    const correct = () => correctAnswer(this.#view, query, this.#preview(query), onAdded);
    const score = (one) => h("li", h("bdi", one.label), bar(one.probability), h("span", percent(one.probability)));
    const alike = (image) => {
      const frame = this.#view.thumbnails.show(image);
      frame.role = "img";
      frame.title = `${image.name}, similarity ${image.similarity.toFixed(2)}`;
      return frame;
    };
    return [
      h(
        "header",
        h("h3", unknown ? "Unknown" : label),
        unknown ? h("span.badge.warn", "Unlike any class") : h("strong.confidence", percent(confidence)),
        query.file &&
          !query.addedTo &&
          button("link", "Correct it", correct, { "aria-label": `Correct it: ${query.path}`, "data-key": "correct" }),
      ),
      h(
        "div.reasons",
        h(unknown ? "ul.scores.muted" : "ul.scores", scores.slice(0, SCORES_SHOWN).map(score)),
        h("div.evidence", h("span.muted", unknown ? "Nearest" : "Resembles"), h("div", evidence.map(alike))),
      ),
      stage === "local" && h("p.note", "A close call, decided by the local stage: it compares details."),
      query.addedTo && h("p.note", "Added to the support of ", h("bdi", query.addedTo), "."),
      this.#isOld(query) && h("p.note", "Answered before the episode's last change."),
    ];
  }
}
