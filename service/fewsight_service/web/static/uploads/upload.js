// One upload: staged in parts, placed as the user says, and committed as one change, or not at all.

import { cancelJob, change, newIdempotencyKey, runJob } from "../api/changes.js";
import { pause, request } from "../api/requests.js";
import { askEncoding, askPlace } from "./intake.js";
import { Staging } from "./staging.js";

const STAGE_AGAIN = ["upload_not_found", "upload_incomplete"];
const TRIES = 3; // where the service answers with an error; a lost connection is tried for as long as it takes
const LONGEST_WAIT = 15; // seconds

/**
 * Its `state` is one of:
 * - "sending", "committing" and "stopping", while it runs;
 * - "waiting", after an `error`, until it tries again by itself, and "paused" where only the user can;
 * - "cut", when a reload has taken its files, and "refused", when it has been discarded for an `error`.
 */
export class Upload {
  state = "cut";
  error = null;
  /** Of the bytes that have been sent or, while committing, of the job. */
  share = null;
  /**
   * All that outlasts a reload. It begins as {name, title, role, onto, wishes, at}.
   * Staging adds `total`, `arrived`, `unreadable`, `leftOut` and the user's answers, `encoding` and `place`.
   * Committing adds `idempotencyKey`, `job` and perhaps `created`.
   */
  note;
  #uploads;
  #items;
  #key;
  #stopping = new AbortController();
  #waiting = null;
  #isRunning = false;
  #failures = 0;

  constructor(uploads, note) {
    [this.#uploads, this.#key, this.note] = [uploads, uploads.key, note];
  }

  get isUnderWay() {
    return !["stopping", "refused"].includes(this.state);
  }

  /** Begins, or goes on from where it stands. Once its commit has been sent, it needs no files. */
  async run(items = this.#items) {
    this.#items = items;
    this.#failures = 0;
    if (this.#isRunning) return this.#waiting?.abort();
    this.#isRunning = true;
    while (await this.#attempt().then(() => false, this.#recover.bind(this)));
    this.#isRunning = false;
  }

  /** Nothing of it stays, unless its commit can no longer be cancelled. */
  async stop() {
    if (this.state === "refused") return this.#uploads.end(this);
    this.#stopping.abort();
    this.#waiting?.abort();
    this.#show("stopping");
    if (!this.#isRunning) await this.#end();
  }

  async #attempt() {
    if (!this.note.idempotencyKey) {
      if (!this.#items) return this.#show("cut");
      await this.#stage();
      this.#stopping.signal.throwIfAborted();
      this.#remember({ idempotencyKey: newIdempotencyKey() });
    }
    this.#show("committing", { share: null });
    const result = await this.#commit().catch((error) => Promise.reject(this.#explained(error)));
    await this.#uploads.destination.landed({ ...result, warnings: this.#warnings(result) }, this.note, this.#key);
    this.#uploads.end(this);
  }

  async #stage() {
    const { destination } = this.#uploads;
    const { name, role, onto, wishes, encoding, leftOut = [] } = this.note;
    const items = this.#items.filter((item) => !leftOut.some(({ path }) => path === item.path));
    const options = { key: this.#key, signal: this.#stopping.signal };
    const staging = new Staging(name, items, options, ({ total, arrived, share }) => {
      if (arrived > this.note.arrived) this.#failures = 0;
      if (arrived !== this.note.arrived || total !== this.note.total) this.#remember({ total, arrived });
      this.#show("sending", { share });
    });
    this.#show("sending");
    await staging.begin({ episode: destination.id, zip_encoding: encoding });
    const unusable = await staging.sendDeciding();
    if (unusable.length) {
      if (!staging.hasOthers) throw unusable[0].error;
      this.#remember({ leftOut: [...leftOut, ...unusable.map(({ path, error }) => ({ path, cause: error.message }))] });
      return this.#stage();
    }
    const workspace = destination.id && destination;
    const place =
      this.note.place ??
      (role === "pool" ? { role } : await askPlace(await staging.layout(), { role, workspace, onto, wishes }));
    if (!place) return this.#stopping.abort();
    this.#remember({ place });
    const joinsAClass = place.label && (place.label === onto || workspace?.labels.includes(place.label));
    this.#remember({ unreadable: await staging.sendImages() });
    if (!joinsAClass) return;
    await workspace.catchUp(); // which may have been renamed meanwhile
    this.#remember({ place: { ...place, label: workspace.currentLabel(place.label) } });
  }

  async #commit() {
    const { name: upload, place, idempotencyKey } = this.note;
    const id = this.#uploads.destination.id ?? (place.role === "pool" ? await this.#createEmpty() : null);
    const onJob = ({ id: job, done, total }) => {
      if (job !== this.note.job) this.#remember({ job });
      this.#show("committing", { share: total ? done / total : null });
    };
    const query = { upload, label: place.label, ...(id ? {} : place.options), skip_unreadable: true };
    const job = await runJob("POST", id ? `episodes/${id}/${place.role}` : "episodes", {
      query: place.role === "pool" ? query : { ...query, strays_to_pool: true },
      key: this.#key,
      idempotencyKey,
      undoName: this.#uploads.destination.id && idempotencyKey,
      signal: this.#stopping.signal,
      onJob,
    });
    return job.result ?? job;
  }

  /** A pile of unlabelled images needs an episode to join. */
  async #createEmpty() {
    const { place, idempotencyKey, created } = this.note;
    if (!created) {
      const options = {
        query: { empty: true, ...place.options },
        key: this.#key,
        idempotencyKey: `${idempotencyKey}.0`,
      };
      const { id, etag } = await change("POST", "episodes", options);
      this.#remember({ created: { id, etag } });
    }
    return this.note.created.id;
  }

  /** The service knows only that a file which this browser couldn't read arrived empty. */
  #explained(error) {
    const causes = new Map(this.note.unreadable);
    for (const bad of error.errors ?? []) {
      const cause = causes.get(bad.name) ?? bad.message;
      [error.message, bad.message] = [
        error.message.replace(`${bad.name}: ${bad.message}`, () => `${bad.name}: ${cause}`),
        cause,
      ];
    }
    return error;
  }

  #warnings({ warnings }) {
    const causes = new Map(this.note.unreadable);
    const explained = ({ code, name, message }) => {
      const cause = code === "unreadable_image" && causes.get(name);
      return { code, message: cause ? `${name} was left out. ${cause}` : message };
    };
    const late = this.#stopping.signal.aborted && { message: `It was too late to stop ${this.note.title}.` };
    const leftOut = (this.note.leftOut ?? []).map(({ path, cause }) => ({
      code: "unreadable_image",
      message: `${path} was left out. ${cause.replace(`${path}: `, "")}`,
    }));
    return [late, ...leftOut, ...warnings.map(explained)].filter(Boolean);
  }

  /** Resolves to whether to try again. */
  async #recover(error) {
    if (error.code === "job_cancelled") this.#stopping.abort();
    if (this.#stopping.signal.aborted) return this.#end();
    const mayGoOn = ++this.#failures < TRIES || !error.code;
    if (STAGE_AGAIN.includes(error.code)) {
      this.#remember({ idempotencyKey: null, job: null, arrived: 0 });
      return mayGoOn || this.#show("paused", { error });
    }
    if (error.readings) {
      const remember = (encoding) => (this.#remember({ encoding }), (this.#failures = 0), true);
      return askEncoding(error, this.note.title).then(remember, (refusal) => this.#end(refusal));
    }
    if (!error.isTemporary) return this.#end(error);
    if (!error.isOutage || !mayGoOn) return this.#show("paused", { error });
    this.#show("waiting", { error });
    this.#waiting = new AbortController();
    await pause(Math.min(LONGEST_WAIT, 2 ** this.#failures / 4), this.#waiting.signal);
    return !this.#stopping.signal.aborted || this.#end();
  }

  /** Discards what was staged. If that fails, the service does so within the hour. */
  async #end(error) {
    const { name, job, created, idempotencyKey } = this.note;
    const quietly = (sending) => sending.catch(() => null);
    const options = { key: this.#key, background: true };
    const isCancelled = job && !error && (await quietly(cancelJob(job, this.#key)));
    await quietly(request("DELETE", `uploads/${name}`, options));
    if (created) await quietly(change("DELETE", `episodes/${created.id}`, { ...options, ifMatch: created.etag }));
    if (idempotencyKey && !error && !isCancelled)
      error = new Error("The service didn't confirm the stop, so the images may have been added. Reload to see.");
    if (!error) return this.#uploads.end(this);
    this.#uploads.forget(this);
    this.#show("refused", { error });
  }

  #remember(changes) {
    this.note = { ...this.note, ...changes };
    this.#uploads.remember(this);
  }

  #show(state, details) {
    const isStopping = this.#stopping.signal.aborted && state !== "refused";
    Object.assign(this, { state: isStopping ? "stopping" : state, error: null }, details);
    this.#uploads.tell();
  }
}
