// The queries and their answers. Each is {order, path, prediction, version, picture} or has an `error`.

import { form, limits } from "./api.js";
import { nextPart, read } from "./files.js";
import { baseName } from "./words.js";

const PART = 8;

function blobOf(dataUrl) {
  const [, type, text] = dataUrl.match(/^data:(.*?);base64,(.*)/);
  return new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], { type });
}

/** Its workspace sends "answers" when they change. */
export class Batch {
  queries = []; // the newest batch first
  promiseWarning = null;
  #workspace;
  #items = new Map(); // a query's own file, until a reload; after one, its picture stands in
  #waiting = new Set();
  #isRunning = false;

  constructor(workspace) {
    this.#workspace = workspace;
    workspace.memory.answers().then((kept) => {
      const interrupted = { message: "It was not answered before the page was left. Choose it again." };
      this.queries.push(
        ...kept.map((query) => (query.prediction || query.error ? query : { ...query, error: interrupted })),
      );
      workspace.tell("answers");
    });
  }

  get waiting() {
    return this.#waiting.size;
  }

  /** The promise that the user picked, as long as there is a holdout to make it from. */
  get maxError() {
    return (this.#workspace.episode.holdout_count && this.#workspace.memory.notes.maxError) || null;
  }

  isWaiting(query) {
    return this.#waiting.has(query);
  }

  isOld({ prediction, version, maxError }) {
    return Boolean(prediction) && (version !== this.#workspace.episode.version || maxError !== this.maxError);
  }

  canRetry(query) {
    return Boolean(query.error && !query.error.isFinal && this.#source(query) && !this.isWaiting(query));
  }

  add(items) {
    const first = Math.min(-Date.now(), this.queries[0]?.order ?? 0) - items.length;
    const queries = items.map(({ path }, place) => ({ order: first + place, path }));
    queries.forEach((query, place) => {
      this.#items.set(query, items[place]);
      this.#keep(query);
    });
    this.queries = [...queries, ...this.queries];
    return this.ask(queries);
  }

  clear() {
    this.queries = [];
    this.#items.clear();
    this.#waiting.clear();
    this.#workspace.memory.forgetAnswers();
    this.#workspace.tell("answers");
  }

  /** A part that fails costs only its own images, and each of those says why. */
  async ask(queries) {
    for (const query of queries) if (this.#source(query)) this.#waiting.add(query);
    this.#workspace.tell("answers");
    if (this.#isRunning) return;
    this.#isRunning = true;
    while (this.#waiting.size) {
      let part = [...this.#waiting].slice(0, PART);
      try {
        const most = await limits();
        part = part.slice(
          0,
          nextPart(
            part.map((query) => this.#source(query) ?? { size: 0 }),
            Math.min(PART, most.max_queries),
            most,
          ).length,
        );
        await this.#answer(part, most);
      } catch ({ message }) {
        for (const query of part) query.error ??= { message };
      }
      for (const query of part) if (this.#waiting.delete(query)) this.#keep(query);
      this.#workspace.tell("answers");
    }
    this.#isRunning = false;
  }

  /** Makes the query an example of that class. Doing it again moves that example. */
  async correct(query, label) {
    const workspace = this.#workspace;
    const example = this.exampleOf(query);
    if (example) await workspace.move([example], "support", label);
    else {
      const blob = await read(this.#source(query), await limits()).catch(() => query.picture);
      query.exampleId = (await workspace.add("support", form([{ name: baseName(query.path), blob, label }]))).added[0];
      this.#keep(query);
    }
    workspace.tell("answers");
  }

  exampleOf({ exampleId: id }) {
    const group = id && this.#workspace.episode.classes.find(({ support }) => support.some((image) => image.id === id));
    return group && { id, role: "support", label: group.label };
  }

  async #answer(part, most) {
    const { maxError } = this;
    const sent = [];
    for (const query of part) {
      query.error = null;
      await read(this.#source(query), most).then(
        (blob) => sent.push({ query, blob, name: baseName(query.path) }),
        ({ message }) =>
          query.picture
            ? sent.push({ query, blob: query.picture, name: baseName(query.path) })
            : (query.error = { message }),
      );
    }
    if (!sent.length) return;
    const regions = Boolean(this.#workspace.episode.normal);
    const options = { body: form(sent), query: { pictures: true, regions, max_error: maxError } };
    const { predictions, version, warnings } = await this.#workspace
      .request("POST", ["classify"], options)
      .catch((error) => {
        if (error.code === "empty_episode") throw new Error("There are no examples yet. Add some, and try again.");
        if (error.code !== "unreadable_images") throw error;
        return { predictions: error.errors.map((bad) => ({ error: bad })), warnings: [] };
      });
    this.promiseWarning = warnings[0] ?? null;
    predictions.forEach(({ error, picture, ...prediction }, place) => {
      const outcome = error
        ? { error: { message: error.message, isFinal: true } }
        : { prediction, version, maxError, picture: blobOf(picture) };
      Object.assign(sent[place].query, outcome);
    });
  }

  /** Its heat map, which an episode without a normal class gives only when asked. */
  async highlights(query) {
    if (query.prediction.heatmap) return query.prediction;
    return (await this.#workspace.request("POST", ["classify"], { body: query.picture, query: { regions: true } }))
      .predictions[0];
  }

  #source(query) {
    return this.#items.get(query) ?? (query.picture && { size: query.picture.size, open: async () => query.picture });
  }

  #keep(query) {
    this.#workspace.memory.keepAnswer(query);
  }
}
