// The uploads to one episode, or to new ones. They outlive the view, and their notes outlive the page.

import { currentKey } from "../api/requests.js";
import { count } from "../ui/phrases.js";
import { byPath } from "./files.js";
import { uploadName } from "./staging.js";
import { Upload } from "./upload.js";

const askBeforeLeaving = (event) => event.preventDefault();
const sending = new Set();

/** Sends "change" when any of them has. */
export class Uploads extends EventTarget {
  all = [];
  destination;
  key = currentKey();
  #memory;

  /** `destination` has `landed(result, note, key)` and, if the episode exists, is its workspace. */
  constructor(destination, memory) {
    super();
    [this.destination, this.#memory] = [destination, memory];
    this.all = Object.values(memory.notes.uploads ?? {}).map((note) => new Upload(this, note));
    for (const upload of this.all) if (upload.note.idempotencyKey) upload.run();
    addEventListener("storage", () => this.#leaveToOtherTabs());
  }

  /**
   * The files go to a `role`, and perhaps `onto` a class; `wishes` are for a new episode.
   * If they are the files of an unfinished upload, that goes on.
   */
  add(given, { role = "support", onto, wishes } = {}) {
    if (!given.length) throw new Error("There are no images in what you chose.");
    const items = given.toSorted(byPath);
    const name = uploadName(items, this.destination.id, role, onto);
    this.all = this.all.filter(({ state }) => state !== "refused");
    let upload = this.all.find(({ note, state }) => note.name === name && state !== "stopping");
    if (!upload)
      this.all.push((upload = new Upload(this, { name, title: titleOf(items), role, onto, wishes, at: Date.now() })));
    upload.run(items);
    return upload;
  }

  remember({ note }) {
    this.#memory.note({ uploads: { ...this.#memory.notes.uploads, [note.name]: note } });
  }

  forget({ note }) {
    const { [note.name]: _, ...uploads } = this.#memory.notes.uploads ?? {};
    this.#memory.note({ uploads });
  }

  end(upload) {
    this.all = this.all.filter((each) => each !== upload);
    this.forget(upload);
    this.tell();
  }

  tell() {
    const needsThePage = ({ state, note }) => !note.idempotencyKey && ["sending", "waiting", "paused"].includes(state);
    sending[this.key === currentKey() && this.all.some(needsThePage) ? "add" : "delete"](this);
    (sending.size ? addEventListener : removeEventListener)("beforeunload", askBeforeLeaving);
    this.dispatchEvent(new Event("change"));
  }

  /** An upload whose note another tab changes was not cut short after all. */
  #leaveToOtherTabs() {
    const isAsNoted = ({ note }) => JSON.stringify(note) === JSON.stringify(this.#memory.notes.uploads?.[note.name]);
    this.all = this.all.filter((upload) => upload.state !== "cut" || isAsNoted(upload));
    this.tell();
  }
}

function titleOf(items) {
  const [top, ...others] = new Set(items.map(({ path }) => path.split("/")[0]));
  return others.length ? `${top} and ${count(others.length, "other")}` : top;
}
