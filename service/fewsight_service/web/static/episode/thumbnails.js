// An episode's stored pictures. They are fetched by script, because an <img> can't send an API key,
// and a few at a time, only while in view, so that thousands of them don't crowd out real work.

import { h } from "../ui/dom.js";
import { overlay, paint, within } from "../ui/picture.js";

const AT_ONCE = 4;

export class Thumbnails {
  #workspace;
  #urls = new Map(); // by image id, or by Blob
  #highlights = new Map(); // by version and image id
  #observed = new Map(); // each frame's image
  #wanted = new Set();
  #fetching = 0;
  #observer = new IntersectionObserver((changes) => this.#notice(changes), { rootMargin: "400px" });

  constructor(workspace) {
    this.#workspace = workspace;
  }

  /** The picture of an image ({id, role}) or, with a `box`, of one object. It fills in when it is scrolled to. */
  show(image, { heat = false } = {}) {
    const frame = h("span.picture");
    if (this.#urls.has(image.id)) this.#paint(frame, image);
    if (heat || !this.#urls.has(image.id)) {
      this.#observed.set(frame, { image, heat });
      this.#observer.observe(frame);
    }
    return frame;
  }

  ofBlob(blob) {
    if (!this.#urls.has(blob)) this.#urls.set(blob, URL.createObjectURL(blob));
    return paint(h("span.picture"), this.#urls.get(blob));
  }

  async url(image) {
    if (!this.#urls.has(image.id)) {
      const picture = await this.#workspace.picture(image);
      if (!this.#urls.has(image.id)) this.#urls.set(image.id, URL.createObjectURL(picture));
    }
    return this.#urls.get(image.id);
  }

  /** Fills the frame now, and without a frame's boxes. */
  async load(frame, image) {
    await this.url(image);
    this.#paint(frame, { ...image, objects: null });
  }

  async addHeat(frame, { id }) {
    const key = `${this.#workspace.episode.version}/${id}`;
    const ask = () => this.#workspace.request("GET", ["support", id, "regions"], { background: true });
    this.#highlights.set(key, this.#highlights.get(key) ?? (await ask()));
    overlay(frame, this.#highlights.get(key));
  }

  /** Forgets the frames that are no longer on the page. */
  prune() {
    for (const frame of this.#observed.keys()) if (!frame.isConnected) this.#forget(frame);
  }

  close() {
    this.#observer.disconnect();
    this.#wanted.clear();
    this.#urls.forEach((url) => URL.revokeObjectURL(url));
  }

  #paint(frame, { id, box, objects }) {
    const { crop } = this.#workspace.episode;
    paint(frame, this.#urls.get(id), box ? within(crop, box) : undefined);
    if (objects) overlay(frame, { objects }, crop);
  }

  #forget(frame) {
    this.#observer.unobserve(frame);
    this.#observed.delete(frame);
    this.#wanted.delete(frame);
  }

  #notice(changes) {
    for (const { target, isIntersecting } of changes) {
      if (isIntersecting && this.#observed.has(target)) this.#wanted.add(target);
      else this.#wanted.delete(target);
    }
    while (this.#wanted.size && this.#fetching < AT_ONCE) this.#work();
  }

  async #work() {
    this.#fetching++;
    for (const frame of this.#wanted) {
      const { image, heat } = this.#observed.get(frame);
      this.#forget(frame);
      try {
        await this.url(image);
        if (!frame.firstChild) this.#paint(frame, image);
        if (heat) await this.addHeat(frame, image);
      } catch (error) {
        frame.title = error.message;
        frame.classList.toggle("missing", !frame.firstChild);
      }
    }
    this.#fetching--;
  }
}
