// The HTTP client. It waits out a busy service, and asks for an API key when the service wants one.

import { askText } from "../ui/dialog.js";

const KEY = "fewsight.key";
const MAX_TRIES = 8;
let keyQuestion = null;

/** An error of the API, with its `code` and, for bad images, its `errors`. Without a `status`, no answer came. */
export class Problem extends Error {
  constructor({ detail, status, code, errors, readings }) {
    super(detail);
    Object.assign(this, { status, code, errors, readings });
  }

  /** The same request may succeed later. */
  get isTemporary() {
    return !this.status || this.status >= 500 || [401, 408, 429].includes(this.status);
  }

  /** It may well succeed in a moment: the service, or the way to it, is down. */
  get isOutage() {
    return !this.status || ([408, 502, 503, 504].includes(this.status) && this.code !== "fit_failed");
  }
}

/** The `signal` ends it early. */
export const pause = (seconds, signal) =>
  new Promise((resolve) => {
    const end = () => (signal?.removeEventListener("abort", end), resolve());
    setTimeout(end, 1000 * seconds);
    signal?.addEventListener("abort", end);
  });

export const currentKey = () => sessionStorage.getItem(KEY) ?? "";

/** Another key may be another tenant's, so nothing that was begun or shown under the last may go on. */
export function askForKey(hint) {
  keyQuestion ??= askText("API key", {
    hint: `${hint} It is kept in this tab only.`,
    label: "Key",
    text: "Save",
    type: "password",
    value: currentKey(),
    run(key) {
      if (!/^[!-~]*$/.test(key)) throw new Error("A key has only ASCII letters, digits and punctuation.");
      sessionStorage.setItem(KEY, key);
      return true;
    },
  }).then((saved) => {
    keyQuestion = null;
    if (saved) dispatchEvent(new Event("keychange"));
  });
}

/**
 * Resolves to the parsed JSON, which has the answer's `etag`, or else to a Blob. A `background` request asks for no key.
 * It is sent only under `key`: the one that was current when its work began.
 */
export async function request(method, path, options = {}) {
  const { query = {}, json, ifMatch, idempotencyKey, undoName, prefer, background, signal } = options;
  const { key = currentKey() } = options;
  const given = Object.entries(query).filter(([, value]) => value != null);
  const url = given.length ? `${path}?${new URLSearchParams(given)}` : path;
  const body = json ? new Blob([JSON.stringify(json)], { type: "application/json" }) : options.body;
  const headers = {
    Authorization: key && `Bearer ${key}`,
    "If-Match": ifMatch,
    "Idempotency-Key": idempotencyKey,
    "Undo-Name": undoName,
    Prefer: prefer,
  };
  for (let tries = 1; ; tries++) {
    signal?.throwIfAborted();
    if (key !== currentKey()) throw new Problem({ detail: "The API key was changed.", status: 401 });
    const answer = await send(method, url, headers, body, options);
    const { status } = answer;
    const isJson = answer.response?.size && answer.response.type.includes("json");
    const content = isJson ? JSON.parse(await answer.response.text()) : null;
    const etag = answer.getResponseHeader("ETag")?.replace(/^W\//, ""); // a proxy weakens it when it compresses
    if (status < 300) return content ? { ...content, etag } : answer.response;
    if ((status === 429 || content?.code === "rebuilding") && tries < MAX_TRIES) {
      await pause((Number(answer.getResponseHeader("Retry-After")) || 1) * (1 + Math.random()), signal);
      continue;
    }
    if (status === 401) {
      const detail = key ? "The service did not accept that key." : "This service needs a key.";
      if (!background && key === currentKey()) askForKey(detail);
      throw new Problem({ detail, status, code: content?.code });
    }
    throw new Problem({ detail: `The server answered ${status}.`, ...content, status });
  }
}

let described;

export async function meetService() {
  described = await request("GET", "model");
}

/** Its checkpoint, and the tenant whose key this is. */
export const service = () => described;

/** What the service accepts. */
export const limits = () => described.limits;

/** A form of {name, blob, label}. A browser's own FormData can't carry every label exactly. */
export function form(files) {
  const boundary = crypto.getRandomValues(new Uint32Array(4)).join("x");
  const escape = (text) => encodeURIComponent(text.toWellFormed());
  const parts = files.flatMap(({ name, blob, label = "image" }) => [
    `--${boundary}\r\nContent-Disposition: form-data; name*=utf-8''${escape(label)}; `,
    `filename*=utf-8''${escape(name)}\r\n\r\n`,
    blob,
    "\r\n",
  ]);
  return new Blob([...parts, `--${boundary}--\r\n`], { type: `multipart/form-data; boundary=${boundary}` });
}

/** fetch can't report an upload's progress. */
function send(method, url, headers, body, { onProgress, signal }) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, url);
    call.responseType = "blob";
    for (const [name, value] of Object.entries(headers)) if (value) call.setRequestHeader(name, value);
    if (onProgress) call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onload = () => resolve(call);
    call.onerror = () => reject(new Problem({ detail: "The service can't be reached. Is it still running?" }));
    call.onabort = () => reject(signal?.reason ?? new Problem({ detail: "The request was cut off." }));
    const abort = () => call.abort();
    signal?.addEventListener("abort", abort);
    call.onloadend = () => signal?.removeEventListener("abort", abort);
    call.send(body);
  });
}
