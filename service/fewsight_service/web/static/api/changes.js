// Changes that are safe to send again: each carries an Idempotency-Key, so the service makes it only once.

import { pause, Problem, request } from "./requests.js";

const TRIES = 3;
const LONGEST_POLL = 1; // seconds

/** crypto.randomUUID is missing over plain HTTP. */
export const newIdempotencyKey = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (number) => number.toString(36)).join("-");

/** As `request`, but it outlasts a short outage. */
export async function change(method, path, { idempotencyKey = newIdempotencyKey(), ...options } = {}) {
  for (let tries = 1; ; tries++) {
    try {
      return await request(method, path, { ...options, idempotencyKey });
    } catch (error) {
      if (!error.isOutage || tries === TRIES) throw error;
      await pause(0.25 * tries);
    }
  }
}

/**
 * Asks for long work as a job, which `onJob` is shown until it ends, and resolves to that job.
 * If a proxy has dropped the preference, it resolves to the plain answer.
 * The `signal` cancels it, unless it is already being committed.
 */
export async function runJob(method, path, { signal, onJob, ...options }) {
  const { key } = options;
  let job = await request(method, path, { ...options, prefer: "respond-async" });
  if (!job.state) return job;
  for (let seconds = 0.05; job.state === "running"; seconds = Math.min(LONGEST_POLL, 1.3 * seconds)) {
    onJob(job);
    if (signal.aborted) await cancelJob(job.id, key);
    await pause(seconds);
    job = await request("GET", `jobs/${job.id}`, { key });
  }
  if (job.state === "succeeded") return job;
  throw new Problem(job.problem ?? { status: 409, code: "job_cancelled", detail: "The upload was stopped." });
}

/** Resolves to whether the job will change nothing. */
export async function cancelJob(id, key) {
  try {
    await request("DELETE", `jobs/${id}`, { key });
    return true;
  } catch (error) {
    if (error.code === "job_committed") return false;
    throw error;
  }
}
