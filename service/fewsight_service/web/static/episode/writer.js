// Sends an episode's changes one at a time, each only once, and only while what the user relied on still holds.

import { change, newIdempotencyKey } from "../api/changes.js";

const MOST_RACES = 5;

/** What a change relied on is no longer so. Nothing was done. */
export class Conflict extends Error {}

/**
 * A check that `read()` still gives what it does now. If it doesn't, the user is told once, and can then try again.
 * `what` completes "… was changed elsewhere".
 */
export function relyOn(what, read, seen = read()) {
  return async () => {
    const [before, now] = [JSON.stringify(seen), JSON.stringify((seen = await read()))];
    if (before !== now)
      throw new Conflict(`${what} was changed elsewhere, so nothing was done. Try again if you still want this.`);
  };
}

export class Writer {
  #workspace;
  #turns = Promise.resolve();
  #unanswered = null; // the last request, if it may or may not have been carried out

  constructor(workspace) {
    this.#workspace = workspace;
  }

  /** Reads go in turn too, so the page never goes back to an older state. */
  inTurn(work) {
    const done = this.#turns.then(work);
    this.#turns = done.catch(() => {});
    return done;
  }

  /** A user who tries a change again after an outage gets the same request, and so the same name and key. */
  prepare(method, rest, options) {
    const action = options.body ?? JSON.stringify([method, rest, options]);
    if (this.#unanswered?.action === action) return this.#unanswered;
    return { action, method, rest, options, name: newIdempotencyKey() };
  }

  /** Resolves to the service's answer. If the episode has changed meanwhile, `check()` sees it as it now is. */
  async send(request, check) {
    const workspace = this.#workspace;
    for (let races = 1; ; races++) {
      try {
        if (!request.idempotencyKey) {
          await check?.();
          Object.assign(request, { idempotencyKey: newIdempotencyKey(), ifMatch: check && workspace.episode.etag });
        }
        const { method, rest, options, name: undoName, idempotencyKey, ifMatch } = request;
        const details = { ...options, undoName, idempotencyKey, ifMatch, key: workspace.key };
        const answer = await change(method, workspace.path(...rest), details);
        this.#unanswered = null;
        return answer;
      } catch (error) {
        this.#unanswered = error.isTemporary ? request : null;
        if (error.isTemporary || error instanceof Conflict) throw error;
        request.idempotencyKey = null;
        await workspace.read().catch(() => {}); // a refusal often means that the page is behind
        if (error.code !== "stale_version" || races === MOST_RACES) throw error;
      }
    }
  }
}
