// An episode's queue of images. They go in parts, so that progress is real and one bad file costs only itself.

import { form, limits } from "./api.js";
import { nextPart, read } from "./files.js";
import { baseName } from "./words.js";

const ORDER = ["support", "holdout", "reject", "pool"];

const mark = ({ role, label, path, size }) =>
  [...`${role}/${label}/${path}/${size}`]
    .reduce((sum, letter) => (sum * 131n + BigInt(letter.codePointAt(0))) % 9007199254740881n, 0n)
    .toString(36);

export class Uploads {
  error = null;
  isRunning = false;
  #workspace;
  #waiting = [];

  constructor(workspace) {
    this.#workspace = workspace;
  }

  /** {total, arrived} of an upload that isn't finished, which a reload may have cut short. */
  get progress() {
    const { upload } = this.#workspace.memory.notes;
    return upload && { total: upload.total, arrived: upload.marks.length };
  }

  get canGoOn() {
    return this.#waiting.length > 0;
  }

  /** With `resuming`, the images that arrived before the upload was cut short are not sent again. */
  add({ images, warnings }, { resuming = false } = {}) {
    const { memory } = this.#workspace;
    const marks = resuming || this.canGoOn ? (memory.notes.upload?.marks ?? []) : [];
    const arrived = new Set(resuming ? marks : []);
    const fresh = images.filter((image) => !arrived.has(mark(image)));
    this.#waiting.push(...fresh.sort((one, other) => ORDER.indexOf(one.role) - ORDER.indexOf(other.role)));
    memory.note({ upload: { total: marks.length + this.#waiting.length, marks } });
    const running = this.run();
    this.#workspace.warn(warnings);
    return running;
  }

  /** What has arrived stays. */
  stop() {
    this.#waiting = [];
    this.error = null;
    this.#workspace.memory.note({ upload: null });
    this.#workspace.tell();
  }

  async run() {
    if (this.isRunning) return;
    const askBeforeLeaving = (event) => event.preventDefault();
    addEventListener("beforeunload", askBeforeLeaving);
    [this.isRunning, this.error] = [true, null];
    try {
      while (this.canGoOn) await this.#sendPart();
      this.stop();
    } catch (error) {
      this.error = error;
    } finally {
      removeEventListener("beforeunload", askBeforeLeaving);
      this.isRunning = false;
      this.#workspace.tell("change");
    }
  }

  async #sendPart() {
    const { memory } = this.#workspace;
    const [waiting, most] = [this.#waiting, await limits()];
    this.#workspace.tell();
    const length = Math.min(200, Math.max(12, (this.progress?.total ?? 0) / 25));
    const next = nextPart(waiting, Math.floor(length), most);
    const part = next.slice(0, (next.findIndex(({ role }) => role !== next[0].role) + 1 || next.length + 1) - 1);
    const files = [];
    for (const item of part) {
      await read(item, most).then(
        (blob) => files.push({ ...item, name: baseName(item.path), blob }),
        (error) => this.#leaveOut(item, error),
      );
    }
    await this.#send(files);
    waiting.splice(0, part.length);
    const { upload } = memory.notes;
    if (upload && waiting === this.#waiting)
      memory.note({ upload: { ...upload, marks: [...upload.marks, ...part.map(mark)] } });
  }

  async #send(files) {
    if (!files.length) return;
    try {
      const { warnings } = await this.#workspace.add(files[0].role, form(files));
      this.#workspace.warn(warnings.filter(({ code }) => code === "duplicate_image"));
    } catch (error) {
      if (error.code !== "unreadable_images") throw error;
      for (const bad of error.errors.toReversed()) this.#leaveOut(files.splice(bad.index, 1)[0], bad);
      await this.#send(files);
    }
  }

  #leaveOut({ path }, { message }) {
    this.#workspace.warn([{ message: `${path} was left out. ${message}` }]);
  }
}
