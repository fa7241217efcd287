// What this browser remembers of an episode. None of it is needed: where storage is refused, it lasts until a reload.

import { currentKey } from "../api/requests.js";

const STORE = "answers";

/** Two tenants may use one id, and so may a deleted episode and its successor. */
function scopeOf({ id, created_at: created }) {
  const hash = [...currentKey()].reduce((sum, letter) => Math.imul(sum, 31) + letter.charCodeAt(0), 7) >>> 0;
  return `fewsight${location.pathname}${hash}/${id}/${created}`;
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

  /** Small notes: the promise, dismissed warnings, and the uploads that are under way. */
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
    localStorage.removeItem(this.#scope);
    return this.forgetAnswers();
  }
}
