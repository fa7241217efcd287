// One episode as the page knows it, and every change to it. It outlives its view, and so does an upload.

import { currentKey, request } from "./api.js";
import { Batch } from "./batch.js";
import { Memory } from "./memory.js";
import { Uploads } from "./uploads.js";
import { count } from "./words.js";

const ROUTES = { support: "support", holdout: "holdout", pool: "pool", reject: "rejects" };
const STALE = "The episode was changed elsewhere, so nothing was done. The page now shows it as it is.";
const opened = new Map();
addEventListener("keychange", () => opened.clear());

/** Sends "change" when the episode has changed, and "news" when only its uploads, warnings or undo have. */
export class Workspace extends EventTarget {
  episode;
  memory;
  warnings = []; // of this page's own uploads and changes
  leftThePool = new Set(); // ids
  #key = currentKey();
  #changes = Promise.resolve();
  #undo = [];

  /** `episode` is fresh from the service. */
  static of(episode) {
    if (opened.get(episode.id)?.episode.created_at !== episode.created_at)
      opened.set(episode.id, new Workspace(episode));
    opened.get(episode.id).#adopt(episode, false);
    return opened.get(episode.id);
  }

  static ifOpen(id) {
    return opened.get(id);
  }

  constructor(episode) {
    super();
    this.episode = episode;
    this.memory = new Memory(episode);
    this.uploads = new Uploads(this);
    this.batch = new Batch(this);
  }

  get labels() {
    return this.episode.classes.map(({ label }) => label);
  }

  get lastChange() {
    return this.#undo.at(-1)?.text;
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

  async refresh() {
    this.#adopt(await this.request("GET", []), false);
    this.tell("change");
  }

  tell(kind = "news") {
    this.dispatchEvent(new Event(kind));
  }

  warn(warnings) {
    this.warnings.push(...warnings);
    this.tell();
  }

  /** Changes go one at a time. One with `seen`, an ETag, is refused if the episode is no longer as it was then. */
  change(method, rest, { seen, ...options } = {}) {
    const done = this.#changes.then(async () => {
      try {
        const answer = await this.request(method, rest, { ...options, ifMatch: seen });
        if (answer.classes) {
          this.#adopt(answer, true);
          this.tell("change");
        } else if (rest.length) await this.refresh();
        return answer;
      } catch (error) {
        if (error.code !== "stale_version") throw error;
        this.#undo = [];
        await this.refresh();
        throw Object.assign(error, { message: STALE });
      }
    });
    this.#changes = done.catch(() => {});
    return done;
  }

  /** A change to the examples or the options, which going back one version undoes. */
  async edit(text, method, rest, { seen = this.episode.etag, ...options } = {}) {
    const before = this.episode.version;
    const { version } = await this.change(method, rest, { ...options, seen });
    const undo = () => this.change("POST", ["versions", before, "restore"], { seen: this.episode.etag });
    if (version !== before) this.#did(text, undo, true);
  }

  /** Gives images ({id, role, label}) a new role and, if there is one, a new label. */
  async move(images, role, label) {
    const send = async (moves) => {
      await this.change("PATCH", ["images"], { json: { images: moves } });
      for (const { id, role: now } of moves) this.leftThePool[now === "pool" ? "delete" : "add"](id);
    };
    await send(images.map(({ id }) => ({ id, role, label })));
    const place = { support: label, holdout: "the holdout", pool: "the unlabelled", reject: "none of the classes" }[
      role
    ];
    const back = images.map((image) => ({
      id: image.id,
      role: image.role,
      label: image.role === "pool" ? null : image.label,
    }));
    const undo = async () => {
      await send(back);
      this.dispatchEvent(new CustomEvent("unmoved", { detail: images }));
    };
    this.#did(`Moved ${count(images.length, "image")} to ${place}.`, undo, false);
  }

  add(role, body, query) {
    return this.change("POST", [ROUTES[role]], { body, query });
  }

  remove({ id, role, name }, seen) {
    this.leftThePool.add(id);
    const removal = ["DELETE", [ROUTES[role], id], { seen }];
    return role === "support" || role === "reject"
      ? this.edit(`Removed ${name}.`, ...removal)
      : this.change(...removal);
  }

  async undo() {
    await this.#changes;
    const last = this.#undo.pop();
    this.tell();
    await last?.undo();
  }

  async delete(seen) {
    await this.change("DELETE", [], { seen });
    opened.delete(this.episode.id);
    await this.memory.forget();
  }

  #did(text, undo, restores) {
    this.#undo.push({ text, undo, restores });
    this.tell();
  }

  /** Going back a version would also take away what was uploaded since, or done elsewhere. */
  #adopt(episode, isOwnChange) {
    const isOvertaken = episode.added?.length || episode.version > this.episode.version + Number(isOwnChange);
    if (isOvertaken) this.#undo = this.#undo.slice(this.#undo.findLastIndex(({ restores }) => restores) + 1);
    this.episode = episode;
  }
}
