// The HTTP client. It waits out a busy service, and asks for an API key when the service wants one.

import { askText } from "./dialog.js";

const KEY = "fewsight.key";
const MAX_TRIES = 8;
let keyQuestion = null;

/** An error of the API, with its `code` and, for bad images, its `errors`. */
class Problem extends Error {
  constructor({ detail, code, errors }) {
    super(detail);
    Object.assign(this, { code, errors });
  }
}

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));

export const episodePath = (id, ...rest) => ["episodes", id, ...rest].map(encodeURIComponent).join("/");

/** Resolves to true once a key is saved. Requests that are refused together share one question. */
export function askForKey(hint) {
  keyQuestion ??= askText("API key", {
    hint: `${hint} It is kept in this tab only.`,
    label: "Key",
    text: "Save",
    type: "password",
    required: false,
    pattern: "\\s*[!-~]*\\s*",
    title: "A key has only ASCII letters, digits and punctuation.",
    value: sessionStorage.getItem(KEY) ?? "",
    run(key) {
      sessionStorage.setItem(KEY, key);
      return true;
    },
  }).finally(() => (keyQuestion = null));
  return keyQuestion;
}

/** Resolves to the parsed JSON, or to a Blob for any other answer. A `background` request asks for no key. */
export async function request(method, path, { query = {}, json, body, onProgress, background } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const url = given.length ? `${path}?${new URLSearchParams(given)}` : path;
  if (json) body = new Blob([JSON.stringify(json)], { type: "application/json" });
  for (let tries = 1; ; tries++) {
    const answer = await send(method, url, body, onProgress);
    const isJson = answer.response?.size && answer.response.type.includes("json");
    const content = isJson ? JSON.parse(await answer.response.text()) : null;
    if (answer.status < 300) return content ?? answer.response;
    if (answer.status === 429 && tries < MAX_TRIES) {
      const seconds = (Number(answer.getResponseHeader("Retry-After")) || 1) * (1 + Math.random());
      await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
      continue;
    }
    const hint = hasKey() ? "The service did not accept that key." : "This service needs a key.";
    if (answer.status === 401 && !background && (await askForKey(hint))) continue;
    throw new Problem(content?.detail ? content : { detail: `The server answered ${answer.status}.` });
  }
}

/** fetch can't report an upload's progress. */
function send(method, url, body, onProgress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, url);
    call.responseType = "blob";
    if (hasKey()) call.setRequestHeader("Authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
    if (onProgress) call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onload = () => resolve(call);
    call.onerror = () => reject(new Problem({ detail: "The service can't be reached. Is it still running?" }));
    call.send(body);
  });
}
