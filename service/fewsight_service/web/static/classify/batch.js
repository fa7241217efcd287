// The queries and their answers. Each is {order, path, prediction, version, picture} or has an `error`.

import { form, limits, request } from "../api/requests.js";
import { byPath, nextPart, read, readZip } from "../uploads/files.js";
import { askEncoding } from "../uploads/intake.js";
import { baseName } from "../ui/phrases.js";
import { inPicture } from "../ui/picture.js";

const PART = 8;
const TOP_K = 5;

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
        part = part.slice(0, this.#partLength(part, most));
        await (this.#source(part[0])?.isZip ? this.#answerZip(part[0], most) : this.#answer(part, most));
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
      const blob = await read(this.#source(query), await limits()).catch(() => this.#standIn(query));
      query.exampleId = await workspace.addExample({ name: baseName(query.path), blob, label });
      this.#keep(query);
    }
    workspace.tell("answers");
  }

  exampleOf({ exampleId: id }) {
    const group = id && this.#workspace.episode.classes.find(({ support }) => support.some((image) => image.id === id));
    return group && { id, role: "support", label: group.label };
  }

  /** A zip goes by itself. */
  #partLength(queries, most) {
    const sources = queries.map((query) => this.#source(query) ?? { size: 0 });
    const zip = sources.findIndex(({ isZip }) => isZip);
    const length = Math.min(zip < 0 ? PART : zip, most.max_queries, Math.floor(most.max_scores / TOP_K));
    return nextPart(sources, Math.max(1, length), most).length;
  }

  async #answer(part, most) {
    const sent = [];
    for (const query of part) {
      query.error = null;
      await read(this.#source(query), most).then(
        (blob) => sent.push({ query, blob, name: baseName(query.path) }),
        ({ message }) =>
          query.picture && !this.#workspace.episode.crop
            ? sent.push({ query, blob: query.picture, name: baseName(query.path) })
            : (query.error = { message }),
      );
    }
    if (!sent.length) return;
    const outcomes = await this.#classify(form(sent), { top_k: Math.min(TOP_K, most.max_scores) });
    outcomes.forEach(([, outcome], place) => Object.assign(sent[place].query, outcome));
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
    const { maxError } = this;
    const query = { ...options, pictures: true, regions: Boolean(this.#workspace.episode.normal), max_error: maxError };
    const { predictions, version, warnings } = await this.#workspace
      .request("POST", ["classify"], { body, query })
      .catch((error) => {
        if (error.code === "empty_episode") throw new Error("There are no examples yet. Add some, and try again.");
        if (error.code !== "unreadable_images") throw error;
        return { predictions: error.errors.map((bad) => ({ name: bad.name, error: bad })), warnings: [] };
      });
    this.promiseWarning = warnings[0] ?? null;
    return predictions.map(({ error, picture, ...prediction }) => [
      prediction.name,
      error
        ? { error: { message: error.message, isFinal: true } }
        : { prediction: this.#asDrawn(prediction), version, maxError, picture: blobOf(picture) },
    ]);
  }

  /** With its boxes in fractions of its picture. */
  #asDrawn({ regions, objects, ...prediction }) {
    const moved = (part) => ({ ...part, box: inPicture(part.box, this.#workspace.episode.crop), original: part.box });
    return { ...prediction, regions: regions?.map(moved), objects: objects?.map(moved) };
  }

  /** Its heat map, which an episode without a normal class gives only when asked. */
  async highlights(query) {
    if (query.prediction.heatmap) return query.prediction;
    const box = this.#workspace.episode.crop && "0,0,1,1"; // its picture has been cut already
    const options = { body: query.picture, query: { regions: true, top_k: 1, box } };
    return (await this.#workspace.request("POST", ["classify"], options)).predictions[0];
  }

  #source(query) {
    const open = async () => this.#standIn(query);
    return this.#items.get(query) ?? (query.picture && { size: query.picture.size, open });
  }

  /** Its picture, for a file that is gone. */
  #standIn({ picture }) {
    if (this.#workspace.episode.crop) throw new Error("The crop is cut from the original. Drop that again.");
    return picture;
  }

  #keep(query) {
    this.#workspace.memory.keepAnswer(query);
  }
}
