// One episode: the page's only copy of it, which every view and dialog reads, and every change to it.
// It outlives its view, and so does an upload.

import { currentKey, request } from "../api/requests.js";
import { Batch } from "../classify/batch.js";
import { h, refill } from "../ui/dom.js";
import { Uploads } from "../uploads/uploads.js";
import { renamesBetween, STRANGER, supportOf } from "./classes.js";
import { History } from "./history.js";
import { Memory } from "./memory.js";
import { Writer } from "./writer.js";

export const ROUTES = { support: "support", holdout: "holdout", pool: "pool", reject: "rejects" };
const opened = new Map();
addEventListener("keychange", () => opened.clear());

/**
 * Sends "change" when the episode has changed, and "news" when only its warnings, its uploads or its undo have.
 * Sends "left", with their ids, when this page has taken images from where they were.
 */
export class Workspace extends EventTarget {
  episode;
  /** The support's images and frames, by id. */
  support;
  warnings = []; // of this page's own uploads and changes
  key = currentKey();
  #writer = new Writer(this);
  #lists = new Map(); // by role, for the episode as it is
  #heldLabels = [];
  #renames = new Map();

  /** `episode` is fresh from the service. */
  static of(episode) {
    const known = opened.get(episode.id);
    if (known?.episode.created_at !== episode.created_at) opened.set(episode.id, new Workspace(episode));
    else if (known.episode.etag === episode.etag) known.#show(episode);
    else known.refresh().catch(() => {});
    return opened.get(episode.id);
  }

  constructor(episode) {
    super();
    [this.episode, this.support] = [episode, supportOf(episode)];
    this.memory = new Memory(episode);
    this.history = new History(this);
    this.uploads = new Uploads(this, this.memory);
    this.batch = new Batch(this);
    this.uploads.addEventListener("change", () => this.tell());
  }

  get id() {
    return this.episode.id;
  }

  get labels() {
    return this.episode.classes.map(({ label }) => label);
  }

  /** Those too that only the holdout has so far. */
  get knownLabels() {
    return [...new Set([...this.labels, ...this.#heldLabels])].filter((label) => label !== STRANGER);
  }

  /** Follows a class through the renames and merges that this page has seen, wherever they were made. */
  currentLabel(label) {
    return this.labels.includes(label) ? label : (this.#renames.get(label) ?? label);
  }

  noteHeldOut(labels) {
    this.#heldLabels = [...new Set([...this.#heldLabels, ...labels])];
  }

  path(...rest) {
    return ["episodes", this.episode.id, ...rest].map(encodeURIComponent).join("/");
  }

  request(method, rest, options) {
    return request(method, this.path(...rest), { ...options, key: this.key });
  }

  picture({ id, role }) {
    return this.request("GET", [ROUTES[role], id], { background: true });
  }

  /** Every image of the holdout or the rejects. */
  images(role) {
    const [lists, { etag }] = [this.#lists, this.episode];
    const list = async () => {
      const found = [];
      for (let cursor; cursor !== null && this.episode[`${role}_count`] > 0;) {
        const page = await this.request("GET", [ROUTES[role]], { query: { cursor, limit: 1000 } });
        found.push(...page.images.map((image) => ({ ...image, role })));
        cursor = page.next_cursor;
      }
      if (role === "holdout" && etag === this.episode.etag)
        this.#heldLabels = [...new Set(found.flatMap((image) => image.objects ?? [image]).map(({ label }) => label))];
      return found;
    };
    const forget = (error) => (lists.delete(role), Promise.reject(error));
    if (!lists.has(role)) lists.set(role, list().catch(forget));
    return lists.get(role);
  }

  /** An element that shows what `draw` returns, anew after each change, for as long as it is on the page. */
  watch(draw) {
    const element = h("div.live", draw());
    const redraw = () => (element.isConnected ? refill(element, draw) : this.removeEventListener("change", redraw));
    this.addEventListener("change", redraw);
    return element;
  }

  tell(kind = "news", detail) {
    this.dispatchEvent(new CustomEvent(kind, { detail }));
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

  /** Takes up what was changed elsewhere. The list of versions has the episode's ETag, and costs far less. */
  async catchUp() {
    const { etag } = await this.request("GET", ["versions"], { background: true });
    if (etag !== this.episode.etag) await this.refresh();
  }

  refresh() {
    return this.#writer.inTurn(() => this.read());
  }

  /** Only for work whose turn it is. */
  async read() {
    const episode = await this.request("GET", []);
    if (episode.etag !== this.episode.etag) this.#show(episode);
    return episode;
  }

  /**
   * Makes a change that `text` describes, and that can be undone. Resolves to the episode.
   * `check` throws if the change should no longer be made. `detail` comes back with "undone".
   */
  change(text, method, rest, { check, detail, ...options } = {}) {
    const request = this.#writer.prepare(method, rest, options);
    return this.history.follow({ text, name: request.name, detail }, this.#send(request, check));
  }

  undo() {
    return this.history.undo((name) => this.#send(this.#writer.prepare("POST", ["undo", name], {})));
  }

  /** An upload has been committed. Other changes didn't wait for it, so its reply may be out of date. */
  async landed(result, { title, idempotencyKey: name }) {
    await this.refresh();
    if (result.undo_name === name) this.history.add({ text: `Added ${title}.`, name });
    this.warnOf(result);
  }

  async delete(check) {
    await this.#writer.inTurn(() => this.#writer.send(this.#writer.prepare("DELETE", [], {}), check));
    opened.delete(this.id);
    await Promise.all(this.uploads.all.map((upload) => upload.stop()));
    await this.memory.forget();
  }

  #send(request, check) {
    return this.#writer.inTurn(async () => {
      const isRepeat = Boolean(request.idempotencyKey); // whose answer is the episode as it was then
      const answer = await this.#writer.send(request, check);
      if (!answer?.classes) return this.read();
      if (isRepeat) await this.read();
      else this.#show(answer);
      return answer;
    });
  }

  #show(episode) {
    const renames = renamesBetween(this.episode, episode);
    const follow = (label) => renames.get(label) ?? label;
    this.#renames = new Map([...[...this.#renames].map(([from, to]) => [from, follow(to)]), ...renames]);
    this.#heldLabels = this.#heldLabels.map(follow);
    [this.episode, this.support, this.#lists] = [episode, supportOf(episode), new Map()];
    this.tell("change");
  }
}
