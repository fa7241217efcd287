// What this browser remembers of an episode. None of it is needed: where storage is refused, it lasts until a reload.

import { service } from "../api/requests.js";

const STORE = "answers";

/** Two tenants may use one id, and so may a deleted episode and its successor. */
function scopeOf({ id, created_at: created }) {
  return `fewsight${location.pathname}${service().tenant}/${id}/${created}`;
}

const settled = (call) =>
  new Promise((resolve, reject) =>
    Object.assign(call, { onsuccess: () => resolve(call.result), onerror: () => reject(call.error) }),
  );

let database;

async function answers(use) {
  try {
    database ??= settled(
      Object.assign(indexedDB.open("fewsight"), {
        onupgradeneeded: ({ target }) => target.result.createObjectStore(STORE),
      }),
    );
    return await settled(use((await database).transaction(STORE, "readwrite").objectStore(STORE)));
  } catch {
    return null;
  }
}

export class Memory {
  #scope;
  #range;
  #notes = {};

  /** Without an episode, it is for those that are still to be made. */
  constructor(episode = { id: "", created_at: "" }) {
    this.#scope = scopeOf(episode);
    this.#range = IDBKeyRange.bound([this.#scope, -Infinity], [this.#scope, Infinity]);
  }

  /** Small notes: the promise, the tag, how to label, dismissed warnings, and the uploads that are under way. */
  get notes() {
    return JSON.parse(localStorage.getItem(this.#scope)) ?? this.#notes;
  }

  note(changes) {
    this.#notes = { ...this.notes, ...changes };
    try {
      localStorage.setItem(this.#scope, JSON.stringify(this.#notes));
    } catch {
      localStorage.removeItem(this.#scope);
    }
  }

  /** The changes that this tab has made. */
  get changes() {
    return JSON.parse(sessionStorage.getItem(this.#scope)) ?? [];
  }

  set changes(changes) {
    try {
      sessionStorage.setItem(this.#scope, JSON.stringify(changes));
    } catch {
      sessionStorage.removeItem(this.#scope);
    }
  }

  async answers() {
    return (await answers((store) => store.getAll(this.#range))) ?? [];
  }

  keepAnswer(answer) {
    return answers((store) => store.put(answer, [this.#scope, answer.order]));
  }

  forgetAnswers() {
    return answers((store) => store.delete(this.#range));
  }

  forget() {
    for (const storage of [localStorage, sessionStorage]) storage.removeItem(this.#scope);
    return this.forgetAnswers();
  }
}
