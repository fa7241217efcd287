// An episode's stored pictures. They are fetched by script, because an <img> can't send an API key,
// and a few at a time, only while in view, so that thousands of them don't crowd out real work.

import { episodePath, request } from "./api.js";
import { h } from "./dom.js";

const AT_ONCE = 4;

export class Thumbnails {
  #episodeId;
  #urls = new Map(); // by image id
  #observed = new Set();
  #wanted = new Set();
  #fetching = 0;
  #observer = new IntersectionObserver((changes) => this.#notice(changes), { rootMargin: "400px" });

  constructor(episodeId) {
    this.#episodeId = episodeId;
  }

  /** The picture of a support image, which fills in when it is scrolled to. */
  show({ id }) {
    const frame = h("span.picture", { "data-image": id });
    if (this.#urls.has(id)) return paint(frame, this.#urls.get(id));
    this.#observed.add(frame);
    this.#observer.observe(frame);
    return frame;
  }

  fetch(id) {
    return request("GET", episodePath(this.#episodeId, "support", id), { background: true });
  }

  /** Forgets the frames that are no longer on the page. */
  prune() {
    for (const frame of this.#observed) if (!frame.isConnected) this.#forget(frame);
  }

  close() {
    this.prune();
    this.#urls.forEach((url) => URL.revokeObjectURL(url));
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
      this.#forget(frame);
      const id = frame.dataset.image;
      try {
        if (!this.#urls.has(id)) this.#urls.set(id, URL.createObjectURL(await this.fetch(id)));
        paint(frame, this.#urls.get(id));
      } catch (error) {
        frame.title = error.message;
        frame.classList.add("missing");
      }
    }
    this.#fetching--;
  }
}

/** A browser can't show every format that the service reads; such a frame says so. */
export function paint(frame, src) {
  const onerror = () => {
    frame.replaceChildren();
    frame.classList.add("missing");
  };
  frame.append(h("img", { alt: "", loading: "lazy", draggable: false, onerror, src }));
  return frame;
}
