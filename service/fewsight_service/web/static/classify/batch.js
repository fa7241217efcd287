// The queries and their answers. Each is {order, path, prediction, version, promise, picture}, or has an `error`.

import { form, limits, request } from "../api/requests.js";
import { addFrame, adding, markObjects, move } from "../episode/edits.js";
import { baseName } from "../ui/phrases.js";
import { outOf, WHOLE } from "../ui/picture.js";
import { byPath, nextPart, read, readZip } from "../uploads/files.js";
import { askEncoding } from "../uploads/intake.js";

const PART = 8;
const TOP_K = 5;
const UNPROMISED = ["holdout_too_small", "error_too_high", "holdout_unknown"];

/** The images and the zips among what was handed over, as the service picks them by their names. */
export async function queriesAmong(items) {
  if (!items.length) throw new Error("There are no images in what you chose.");
  const json = { paths: [...new Set(items.map(({ path }) => path))], labelled: false, picked: true };
  const { images, zips, warnings } = await request("POST", "layouts", { json });
  const isZip = new Map([...images.map(({ path }) => [path, false]), ...zips.map((path) => [path, true])]);
  const files = items.filter(({ path }) => isZip.has(path)).map((item) => ({ ...item, isZip: isZip.get(item.path) }));
  return { files: files.sort(byPath), warnings };
}

function blobOf(dataUrl) {
  const [, type, text] = dataUrl.match(/^data:(.*?);base64,(.*)/);
  return new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], { type });
}

/** A query's picture holds only the episode's `crop`. This puts the boxes found in it back into the whole image. */
function uncropped(prediction, crop) {
  const placed = (marks) => marks?.map((mark) => ({ ...mark, box: outOf(crop, mark.box) }));
  return { ...prediction, regions: placed(prediction.regions), objects: placed(prediction.objects) };
}

/** Its workspace sends "answers" when they change. */
export class Batch {
  queries = []; // the newest batch first
  promiseWarning = null;
  /** Why old answers could not be renewed. They stay as they were. */
  renewalError = null;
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

  /** A promise rests on the holdout, which changes without a version. */
  get #promise() {
    return this.maxError && `${this.maxError}/${this.#workspace.episode.etag}`;
  }

  isOld({ prediction, version, promise }) {
    return Boolean(prediction) && (version !== this.#workspace.episode.version || promise !== this.#promise);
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
    [this.#isRunning, this.renewalError] = [true, null];
    while (this.#waiting.size) {
      let part = [...this.#waiting].slice(0, PART);
      try {
        const most = limits();
        part = part.slice(0, this.#partLength(part, most));
        await (this.#source(part[0])?.isZip ? this.#answerZip(part[0], most) : this.#answer(part, most));
      } catch ({ message }) {
        for (const query of part) if (!query.prediction) query.error ??= { message };
        if (part.some((query) => this.isOld(query))) this.renewalError = message;
      }
      for (const query of part) if (this.#waiting.delete(query)) this.#keep(query);
      this.#workspace.tell("answers");
    }
    this.#isRunning = false;
  }

  /** Makes the query an example with that `label`, or a frame with those `objects`. Doing it again changes that one. */
  async correct(query, { label, objects }) {
    const workspace = this.#workspace;
    const example = this.exampleOf(query);
    if (!example) {
      const file = await this.#file(query, limits());
      if (file.isCropped) throw new Error("Only a part of this image is still at hand. Choose its file again.");
      [query.exampleId] = await (objects
        ? addFrame(workspace, file, objects)
        : adding(workspace, [file], "support", label)());
      this.#keep(query);
    } else if (objects) await markObjects(workspace, example, objects, "support");
    else await move(workspace, [example], "support", label);
    workspace.tell("answers");
  }

  exampleOf({ exampleId }) {
    return this.#workspace.support.get(exampleId);
  }

  /** A zip goes by itself. */
  #partLength(queries, most) {
    const sources = queries.map((query) => this.#source(query) ?? { size: 0 });
    const zip = sources.findIndex(({ isZip }) => isZip);
    const length = Math.min(zip < 0 ? PART : zip, most.max_queries, Math.floor(most.max_scores / TOP_K));
    return nextPart(sources, Math.max(1, length), most).length;
  }

  /** Resolves to {name, blob}: its own file or, where that has gone, its picture. */
  async #file(query, most) {
    const name = baseName(query.path);
    try {
      if (this.#items.has(query) || !query.picture) return { name, blob: await read(this.#source(query), most) };
    } catch (error) {
      if (!query.picture) throw error;
    }
    return { name, blob: query.picture, isCropped: Boolean(this.#workspace.episode.crop) };
  }

  /** An image counts toward the episode's activity only the first time that it is answered. */
  async #answer(part, most) {
    const files = [];
    for (const query of part) {
      query.error = null;
      await this.#file(query, most).then(
        (file) => files.push({ ...file, query }),
        ({ message }) => (query.error = { message }),
      );
    }
    const optionsOf = ({ query, isCropped }) => ({ activity: !query.prediction, box: isCropped ? WHOLE : null });
    for (const alike of Map.groupBy(files, (file) => JSON.stringify(optionsOf(file))).values()) {
      const options = { ...optionsOf(alike[0]), top_k: Math.min(TOP_K, most.max_scores) };
      (await this.#classify(form(alike), options)).forEach(([, outcome], place) => {
        const { query } = alike[place];
        if (query.prediction && outcome.error) this.renewalError = outcome.error.message;
        else Object.assign(query, outcome, { picture: query.picture ?? outcome.picture });
      });
    }
  }

  /** The zip gives way to a query for each of its images, whose picture stands in for its file. */
  async #answerZip(zip, most) {
    zip.error = null;
    const body = await readZip(this.#source(zip), most);
    // It may hold as many images as a request can.
    const scores = Math.max(1, Math.min(TOP_K, Math.floor(most.max_scores / most.max_queries)));
    const classify = (encoding) =>
      this.#classify(body, { top_k: scores, zip_encoding: encoding }).catch(async (error) => {
        if (error.readings) return classify(await askEncoding(error, zip.path));
        throw error.status === 413 ? new Error(`${error.message} Unpack it, and drop the folder.`) : error;
      });
    const outcomes = await classify();
    if (!this.#waiting.delete(zip)) return; // the answers were cleared meanwhile
    const folder = zip.path.replace(/\.\w+$/, "");
    const members = outcomes.map(([name, outcome]) => ({ path: `${folder}/${name}`, ...outcome })).sort(byPath);
    // The first takes the zip's own order, and so its place in the browser's memory.
    members.forEach((query, place) => this.#keep(Object.assign(query, { order: zip.order + place / members.length })));
    this.queries = this.queries.flatMap((query) => (query === zip ? members : [query]));
    this.#items.delete(zip);
  }

  /** Resolves to each image's [name, outcome]. */
  async #classify(body, options) {
    const [{ maxError }, promise, { normal, crop }] = [this, this.#promise, this.#workspace.episode];
    const query = { ...options, pictures: true, regions: Boolean(normal), max_error: maxError };
    const { predictions, version, warnings } = await this.#workspace
      .request("POST", ["classify"], { body, query })
      .catch((error) => {
        if (error.code === "empty_episode") throw new Error("There are no examples yet. Add some, and try again.");
        if (error.code !== "unreadable_images") throw error;
        return { predictions: error.errors.map((bad) => ({ name: bad.name, error: bad })), warnings: [] };
      });
    this.promiseWarning = (maxError && warnings.find(({ code }) => UNPROMISED.includes(code))) || null;
    return predictions.map(({ error, picture, ...prediction }) => [
      prediction.name,
      error
        ? { error: { message: error.message, isFinal: true } }
        : { prediction: uncropped(prediction, options.box && crop), version, promise, picture: blobOf(picture) },
    ]);
  }

  /** Its heat map, which an episode without a normal class gives only when asked. */
  async highlights(query) {
    if (query.prediction.heatmap || query.prediction.objects) return query.prediction;
    const { crop } = this.#workspace.episode;
    const options = { body: query.picture, query: { regions: true, top_k: 1, activity: false, box: crop && WHOLE } };
    return uncropped((await this.#workspace.request("POST", ["classify"], options)).predictions[0], crop);
  }

  #source(query) {
    return this.#items.get(query) ?? (query.picture && { size: query.picture.size, open: async () => query.picture });
  }

  #keep(query) {
    this.#workspace.memory.keepAnswer(query);
  }
}
