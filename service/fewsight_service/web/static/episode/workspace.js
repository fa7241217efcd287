// One episode as the page knows it, and every change to it. It outlives its view, and so does an upload.

import { currentKey, form, request } from "../api/requests.js";
import { Batch } from "../classify/batch.js";
import { change, newIdempotencyKey } from "../api/changes.js";
import { Memory } from "./memory.js";
import { UndoStack } from "./undo.js";
import { Uploads } from "../uploads/uploads.js";
import { count } from "../ui/phrases.js";

const ROUTES = { support: "support", holdout: "holdout", pool: "pool", reject: "rejects" };
const VERSIONED = ["support", "reject"];
const STALE =
  "The episode was changed elsewhere, or by an upload, so nothing was done. " +
  "The page now shows it as it is. Try again if you still want this.";
const FORGOTTEN = "That can't be undone: the version before it is no longer kept.";
const opened = new Map();
addEventListener("keychange", () => opened.clear());

/** Sends "change" when the episode has changed, and "news" when only its warnings or undo have. */
export class Workspace extends EventTarget {
  episode;
  memory;
  warnings = []; // of this page's own uploads and changes
  leftThePool = new Set(); // ids
  #key = currentKey();
  #changes = Promise.resolve();
  #unanswered = null; // the last change, if it may or may not have been made
  #shownSince = new Map(); // for each ETag that was refused, the one that the user was then shown
  #undo;

  /** `episode` is fresh from the service. */
  static of(episode) {
    if (opened.get(episode.id)?.episode.created_at !== episode.created_at)
      opened.set(episode.id, new Workspace(episode));
    opened.get(episode.id).#adopt(episode);
    return opened.get(episode.id);
  }

  constructor(episode) {
    super();
    this.episode = episode;
    this.memory = new Memory(episode);
    this.#undo = new UndoStack(episode.version);
    this.uploads = new Uploads(this, this.memory);
    this.batch = new Batch(this);
  }

  get id() {
    return this.episode.id;
  }

  get labels() {
    return this.episode.classes.map(({ label }) => label);
  }

  get lastChange() {
    return this.#undo.last?.text;
  }

  path(...rest) {
    return ["episodes", this.episode.id, ...rest].map(encodeURIComponent).join("/");
  }

  request(method, rest, options) {
    return request(method, this.path(...rest), { ...options, key: this.#key });
  }

  picture({ id, role }) {
    return this.request("GET", [ROUTES[role], id], { background: true });
  }

  /** Every image of a role, or the first `most`. */
  async images(role, most = Infinity) {
    const found = [];
    for (let cursor; cursor !== null && found.length < most;) {
      const page = await this.request("GET", [ROUTES[role]], { query: { cursor, limit: Math.min(most, 1000) } });
      found.push(...page.images.map((image) => ({ ...image, role })));
      cursor = page.next_cursor;
    }
    return found;
  }

  tell(kind = "news") {
    this.dispatchEvent(new Event(kind));
  }

  warn(warnings) {
    this.warnings.push(...warnings);
    this.tell();
  }

  /** Shows what an upload's reply says of its own files. The episode's standing warnings are shown anyway. */
  warnOf({ warnings }) {
    const standing = new Set(this.episode.warnings.map(({ message }) => message));
    this.warn(warnings.filter(({ code, message }) => code === "duplicate_image" || !standing.has(message)));
  }

  /**
   * One with `seen`, an ETag, is refused if the episode is no longer as it was then. The user may then repeat it.
   * `step(episode)` gives what undoes it, if anything does.
   */
  change(method, rest, options, step) {
    return this.#inTurn(() => this.#send(method, rest, options, (episode) => this.#record(step?.(episode))));
  }

  /** A change to the examples or the options, and so a version unless it changes nothing. */
  async edit(text, method, rest, { seen = this.episode.etag, ...options } = {}) {
    const step = ({ version }) => version !== this.episode.version && { text, version };
    await this.change(method, rest, { ...options, seen }, step);
  }

  /** Gives images ({id, role, label}) a new role and, if there is one, a new label, in one change. */
  async move(given, role, label) {
    const images = given.filter((image) => image.role !== role || (label && image.label !== label));
    if (!images.length) return;
    const places = { support: label, holdout: "the holdout", pool: "the unlabelled", reject: "none of the classes" };
    const text = `Moved ${count(images.length, "image")} to ${places[role] ?? "the examples"}.`;
    const isVersion = [role, ...images.map((image) => image.role)].some((each) => VERSIONED.includes(each));
    const moves = images.map(({ id }) => ({ id, role, label }));
    await this.change("PATCH", ["images"], { json: { images: moves } }, ({ version }) => {
      this.#moved(moves);
      return { text, version: isVersion && version, images };
    });
  }

  /** Sets the `boxes` of images, in one change. */
  mark(images, seen) {
    const text = `Marked ${images.length > 1 ? count(images.length, "image") : images[0].name}.`;
    return this.edit(text, "PATCH", ["images"], {
      json: { images: images.map(({ id, boxes }) => ({ id, boxes })) },
      seen,
    });
  }

  /** Resolves to the id of the file ({name, blob, label}). */
  async addExample(file) {
    const step = (episode) => this.#addition(`Added ${file.name} to ${file.label}.`, episode, episode.added);
    return (await this.change("POST", ["support"], { body: form([file]) }, step)).added[0];
  }

  /** An upload has been committed. Other changes didn't wait for it, so its reply may be out of date. */
  landed(result, { title }) {
    return this.#inTurn(async () => {
      const episode = await this.request("GET", []);
      this.#record(this.#addition(`Added ${title}.`, episode, result.added));
      this.#show(episode);
      this.warnOf(result);
    });
  }

  remove({ id, role, name }, seen) {
    this.leftThePool.add(id);
    const removal = ["DELETE", [ROUTES[role], id], { seen }];
    return VERSIONED.includes(role) ? this.edit(`Removed ${name}.`, ...removal) : this.change(...removal);
  }

  /** Restores the version before. A move between the pool and the holdout is no version, so its images are moved back. */
  undo() {
    return this.#inTurn(async () => {
      if (!this.#undo.last) return;
      const { version, images = [], added = [] } = this.#undo.last;
      const back = images.map(({ id, role, label }) => ({ id, role, label: role === "pool" ? null : label }));
      const undoing = version
        ? ["POST", ["versions", version - 1, "restore"], { seen: this.episode.etag }]
        : ["PATCH", ["images"], { json: { images: back } }];
      try {
        await this.#send(...undoing, (episode) => {
          this.#undo.pop(episode.version);
          this.#moved([...back, ...added.map((id) => ({ id }))]);
        });
      } catch (error) {
        if (!error.isTemporary) this.#undo.clear();
        this.tell();
        throw error.code === "version_not_found" ? new Error(FORGOTTEN) : error;
      }
      if (images.length) this.dispatchEvent(new CustomEvent("unmoved", { detail: images }));
    });
  }

  async delete(seen) {
    await this.change("DELETE", [], { seen });
    opened.delete(this.id);
    await Promise.all(this.uploads.all.map((upload) => upload.stop()));
    await this.memory.forget();
  }

  /** Changes go one at a time. */
  #inTurn(work) {
    const done = this.#changes.then(work);
    this.#changes = done.catch(() => {});
    return done;
  }

  /** `account` sees the changed episode while `this.episode` is still the old one. */
  async #send(method, rest, { seen, ...options } = {}, account) {
    // A user who tries a change again after an outage sends the same key, so it is still made only once.
    const action = options.body ?? JSON.stringify([method, rest, options, seen]);
    if (this.#unanswered?.action !== action) this.#unanswered = { action, idempotencyKey: newIdempotencyKey() };
    const { idempotencyKey } = this.#unanswered;
    try {
      const answer = await change(method, this.path(...rest), {
        ...options,
        ifMatch: this.#shownSince.get(seen) ?? seen,
        idempotencyKey,
        key: this.#key,
      });
      const episode = answer?.classes ? answer : rest.length > 0 && (await this.request("GET", []));
      this.#unanswered = null;
      if (!episode) return null;
      account(episode);
      this.#show(episode);
      return episode;
    } catch (error) {
      if (!error.isTemporary) this.#unanswered = null;
      if (error.code !== "stale_version") throw error;
      this.#undo.clear();
      this.#show(await this.request("GET", []));
      this.#shownSince.set(seen, this.episode.etag);
      throw Object.assign(error, { message: STALE });
    }
  }

  /** The step that undoes an addition, if that alone is what has made the next version. */
  #addition(text, { version, classes }, added) {
    const idsOf = (groups) => new Set(groups.flatMap(({ support }) => support.map(({ id }) => id)));
    const [before, after] = [idsOf(this.episode.classes), idsOf(classes)];
    const isNew = added.some((id) => after.has(id) && !before.has(id));
    return isNew && version === this.episode.version + 1 && { text, version, added };
  }

  #record(step) {
    if (step) this.#undo.push(step);
  }

  #moved(moves) {
    for (const { id, role } of moves) this.leftThePool[role === "pool" ? "delete" : "add"](id);
  }

  #adopt(episode) {
    this.#undo.reach(episode.version);
    this.episode = episode;
  }

  #show(episode) {
    this.#adopt(episode);
    this.tell("change");
  }
}
