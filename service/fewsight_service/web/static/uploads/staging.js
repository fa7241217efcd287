// Sends an upload's files to the service in parts. They wait there, and change nothing, until they are committed.

import { form, limits, request } from "../api/requests.js";
import { nextPart, read, readZip, sizeOf } from "./files.js";

// Parts are many enough for progress to show, and for a lost connection to cost little.
const [PARTS, SHORTEST_PART, LONGEST_PART] = [25, 12, 250];
const ZIP = /\.(zip|tm)$/i;
const UNUSABLE = ["bad_zip", "encrypted_zip", "zip_compression"];
const [FNV_BASIS, FNV_PRIME] = [0x6c62272e07bb014262b821756295c58dn, 2n ** 88n + 0x13bn];

/** The same files for the same purpose get the same name, which resumes them. Plain HTTP has no crypto.subtle. */
export function uploadName(items, ...purpose) {
  const text = JSON.stringify([purpose, items.map(({ path, size, modified }) => [path, size, modified])]);
  let hash = FNV_BASIS;
  for (const byte of new TextEncoder().encode(text)) hash = BigInt.asUintN(128, (hash ^ BigInt(byte)) * FNV_PRIME);
  return `page-${hash.toString(36)}`;
}

export class Staging {
  #path;
  #items;
  #options;
  #onProgress;
  #total;
  #files = []; // those still to send, each with its `index`
  #deciding;
  #unusable = [];

  /** `options` go with every request. `onProgress` gets {total, arrived, share}: two counts of files, and one of bytes. */
  constructor(name, items, options, onProgress) {
    [this.#path, this.#items, this.#options, this.#onProgress] = [`uploads/${name}`, items, options, onProgress];
  }

  /** Lists every file. The service picks those that it wants and doesn't have yet. */
  async begin(details) {
    const files = this.#items.map(({ path }) => ({ path }));
    const json = { files, source: "picked", ...details };
    const { total, wanted, deciding } = await request("PUT", this.#path, { ...this.#options, json });
    [this.#total, this.#deciding] = [total, deciding];
    this.#files = wanted.map((index) => ({ ...this.#items[index], index }));
    this.#report();
  }

  /** Whether it has any file besides the zips that can't be opened. */
  get hasOthers() {
    return this.#total > this.#unusable.length;
  }

  /**
   * Sends the zips and label files, which the layout depends on. Resolves to the {path, error} of each zip that can't
   * be opened: the upload can't be committed with those. A zip goes by itself, so a refusal is known to be its own.
   */
  async sendDeciding() {
    const most = limits();
    while (this.#deciding) {
      const zip = this.#files.slice(0, this.#deciding).findIndex(({ path }) => ZIP.test(path));
      const part = nextPart(this.#files, Math.min(zip < 0 ? this.#deciding : Math.max(1, zip), LONGEST_PART), most);
      const named = (file) => (error) => Promise.reject(new Error(`${file.path}: ${error.message}`));
      try {
        await this.#send(part, await Promise.all(part.map((file) => readZip(file, most).catch(named(file)))));
      } catch (error) {
        const isItsOwn = error.constructor === Error || UNUSABLE.includes(error.code);
        if (zip !== 0 || !isItsOwn) throw error;
        this.#unusable.push({ path: this.#files.shift().path, error });
      }
      this.#deciding -= part.length;
    }
    return this.#unusable;
  }

  /** Each image's role and label, by the service's rules. */
  layout() {
    return request("GET", `${this.#path}/layout`, { ...this.#options, query: { strays_to_pool: true } });
  }

  /** Resolves to the [path, cause] of each file that this browser can't read. Those go last, and empty. */
  async sendImages() {
    const most = limits();
    const length = Math.min(LONGEST_PART, Math.max(SHORTEST_PART, Math.floor(this.#total / PARTS)));
    const lost = [];
    while (this.#files.length) {
      const part = nextPart(this.#files, length, most);
      const readOrLose = (file) => read(file, most).catch(({ message }) => void lost.push([file, message]));
      await this.#send(part, await Promise.all(part.map(readOrLose)));
    }
    if (lost.length) await this.#post(lost.map(([{ index }]) => [index, new Blob()]));
    return lost.map(([{ path }, cause]) => [path, cause]);
  }

  async #send(part, blobs) {
    const files = part.map(({ index }, place) => [index, blobs[place]]).filter(([, blob]) => blob);
    if (files.length) await this.#post(files, (share) => this.#report(share * sizeOf(part)));
    this.#files.splice(0, part.length);
    this.#report();
  }

  #post(files, onProgress) {
    const body = form(files.map(([index, blob]) => ({ label: String(index), name: "file", blob })));
    return request("POST", this.#path, { ...this.#options, body, onProgress });
  }

  #report(bytesUnderWay = 0) {
    const share = 1 - (sizeOf(this.#files) - bytesUnderWay) / (sizeOf(this.#items) || 1);
    this.#onProgress({ total: this.#total, arrived: this.#total - this.#files.length, share });
  }
}
