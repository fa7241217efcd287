// Trying new images: a summary of the answers, which filters them, and the answers themselves.

import { button, card, download, h, refill } from "../ui/dom.js";
import { count, tally } from "../ui/phrases.js";
import { keepingPlace } from "../ui/place.js";
import { failure, Status, working } from "../ui/status.js";
import { dropZone } from "../uploads/files.js";
import { drawAnswer } from "./answer.js";
import { queriesAmong } from "./batch.js";
import { answersCsv } from "./csv.js";

const PAGE = 30;
const CHIPS = 24;

export class QueryPanel {
  #view;
  #batch;
  #status = new Status();
  #summary = h("div.summary");
  #list = h("div.answers");
  #drawn = new WeakMap(); // each query's element, which it keeps so that the page holds still, and what was drawn
  #filter = null;
  #most = PAGE;

  constructor(view) {
    [this.#view, this.#batch] = [view, view.workspace.batch];
    const zone = dropZone(
      "Drop images here",
      "The service doesn't keep them. This browser does, until you clear them.",
      (items) => this.#receive(items),
    );
    this.element = card(
      "Classify",
      "Try new images. A corrected answer becomes an example.",
      zone,
      this.#status.element,
      this.#summary,
      this.#list,
    );
    view.workspace.addEventListener("answers", () => keepingPlace(() => this.#draw()), { signal: view.signal });
  }

  /** The answers that are on the page are renewed, and the others marked as old. */
  update() {
    const shown = this.#matching().slice(0, this.#most);
    this.#batch.ask(shown.filter((query) => this.#batch.isOld(query)));
  }

  revisit() {
    this.update();
  }

  #receive(items) {
    this.#status.attempt(async () => {
      const { files, warnings } = await queriesAmong(await items);
      this.#view.workspace.warn(warnings);
      this.#filter = null;
      this.#batch.add(files);
    });
  }

  /** The groups that a query is in. A class's name follows a colon, so that none is taken for another group. */
  #groupsOf(query) {
    const { prediction, error } = query;
    const example = this.#batch.exampleOf(query);
    const named = (objects) => [...new Set(objects.map(({ label, decision = label }) => decision))];
    const groupOf = (label) => (label === null ? "For a person" : `:${label}`);
    if (example) return named(example.objects ?? [example]).map(groupOf);
    if (error || !prediction) return error ? ["Not answered"] : [];
    if (prediction.objects) return prediction.objects.length ? named(prediction.objects).map(groupOf) : ["No objects"];
    const isUnsure = prediction.accepted === false || (prediction.accepted === null && prediction.stage === "local");
    return [prediction.unknown ? "Unknown" : `:${prediction.label}`, ...(isUnsure ? ["For a person"] : [])];
  }

  #matching() {
    const shown = this.#batch.queries.filter(({ prediction, error }) => prediction || error);
    return this.#filter ? shown.filter((query) => this.#groupsOf(query).includes(this.#filter)) : shown;
  }

  #draw() {
    const counts = new Map();
    for (const group of this.#batch.queries.flatMap((query) => this.#groupsOf(query)))
      counts.set(group, (counts.get(group) ?? 0) + 1);
    if (!counts.has(this.#filter)) this.#filter = null;
    const matching = this.#matching();
    const showMore = () => {
      this.#most *= 2;
      this.update();
    };
    refill(this.#summary, () => this.#batch.queries.length > 0 && this.#drawSummary(counts, matching));
    const more =
      matching.length > this.#most &&
      button("", `Show more of the other ${matching.length - this.#most}`, showMore, { "data-key": "more" });
    const elements = matching.slice(0, this.#most).map((query) => this.#element(query));
    const isSame =
      elements.length + Boolean(more) === this.#list.children.length &&
      elements.every((element, at) => element === this.#list.children[at]);
    if (isSame && more) this.#list.lastChild.textContent = more.textContent;
    if (!isSame) refill(this.#list, () => [elements, more]);
    this.#view.thumbnails.prune();
  }

  #element(query) {
    const batch = this.#batch;
    const state = [
      query.prediction,
      query.error,
      JSON.stringify(batch.exampleOf(query)?.objects ?? batch.exampleOf(query)?.label),
      batch.isOld(query),
      batch.canRetry(query),
    ];
    const last = this.#drawn.get(query);
    const element = last?.element ?? h("article.answer", { "aria-label": query.path });
    if (!last || state.some((part, at) => part !== last.state[at]))
      refill(element, () => drawAnswer(this.#view, query));
    this.#drawn.set(query, { state, element });
    return element;
  }

  #drawSummary(counts, matching) {
    const batch = this.#batch;
    const total = batch.queries.length;
    const chip = ([group, number]) => {
      const choose = () => {
        [this.#filter, this.#most] = [group, PAGE];
        this.update();
      };
      const text = [h("bdi", group?.replace(/^:/, "") ?? "All"), " ", h("strong", number.toLocaleString("en"))];
      return button(group?.startsWith(":") === false ? "chip.doubt" : "chip", text, choose, {
        ariaPressed: String(group === this.#filter),
        "data-key": `chip${group}`,
      });
    };
    const isClass = ([group]) => Number(group.startsWith(":"));
    const groups = [...counts].sort((one, other) => isClass(one) - isClass(other) || other[1] - one[1]);
    const chips = h(
      "div.actions",
      { role: "group", "aria-label": "Summary" },
      [[null, total], ...groups.slice(0, CHIPS)].map(chip),
    );
    const rest =
      groups.length > CHIPS &&
      h(
        "details",
        { open: groups.slice(CHIPS).some(([group]) => group === this.#filter) },
        h("summary", "More classes"),
        h("div.actions", groups.slice(CHIPS).map(chip)),
      );
    const failed = batch.queries.filter((query) => batch.canRetry(query));
    const old = batch.queries.filter((query) => batch.isOld(query) && !batch.isWaiting(query) && !query.error);
    const save = () => download(answersCsv(matching, batch), "answers.csv");
    const found = matching.flatMap(({ prediction }) => prediction?.objects ?? []).filter(({ decision }) => decision);
    const totals = [...Map.groupBy(found, ({ decision }) => decision)].map(([label, { length }]) => [label, length]);
    return [
      batch.waiting > 0 && working(`${count(batch.waiting, "file")} to go`, 1 - batch.waiting / total || null),
      failed.length > 0 &&
        failure(
          { message: `${count(failed.length, "image was", "images were")} not answered.` },
          button("", "Try them all again", () => batch.ask(failed)),
        ),
      batch.renewalError &&
        old.length > 0 &&
        failure({ message: `The old answers could not be renewed, and stay as they were. ${batch.renewalError}` }),
      batch.promiseWarning &&
        h("p.warning", "The holdout can't support the promise that you picked, so every answer is left to a person."),
      chips,
      rest,
      totals.length > 0 && h("p.counts", h("strong", "In all: "), tally(totals)),
      h(
        "div.actions",
        button("small", "Download CSV", save, { disabled: batch.waiting > 0 }),
        old.length > 0 &&
          button("small", `Ask again about the ${count(old.length, "old answer")}`, () => batch.ask(old)),
        button("small", "Clear answers", () => batch.clear()),
      ),
    ];
  }
}
