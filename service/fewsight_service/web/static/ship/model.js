// The episode as one ONNX file, which answers without the service.

import { runJob } from "../api/changes.js";
import { request } from "../api/requests.js";
import { exactly } from "../check/promise.js";
import { button, card, download, fill, h, refill } from "../ui/dom.js";
import { Status } from "../ui/status.js";
import { command } from "./snippets.js";

const FILE = "model.onnx";
const THUMBNAILS = "It also holds thumbnails of the normal images, by which it finds missing and misplaced pieces.";

export class ModelDownload {
  #workspace;
  #signal;
  #status = new Status();
  #actions = h("div.actions.options");
  #code = h("div");
  #asked;
  #running = null;
  element = card(
    "Take it away",
    "One ONNX file that answers by itself, with no service and no PyTorch.",
    this.#actions,
    this.#status.element,
    this.#code,
  );

  constructor(workspace, signal) {
    [this.#workspace, this.#signal] = [workspace, signal];
  }

  /** `asked` has the `version` and the `max_error` that the file is to hold. */
  update(asked = this.#asked) {
    const { version, max_error: maxError } = (this.#asked = asked);
    const { task, class_count: classes } = this.#workspace.episode;
    const holds = [version ?? "the latest version", maxError && `a promise of at most ${exactly(maxError)} wrong`];
    refill(this.#actions, () => [
      this.#running
        ? button("", "Stop", () => this.#running.abort(), { "data-key": "model" })
        : button("primary", `Download ${FILE}`, () => this.#fetch(), {
            disabled: !version && !classes,
            "data-key": "model",
          }),
      h("span.muted.choice", `It holds ${holds.filter(Boolean).join(", and ")}, as chosen above.`),
      task === "inspect" && h("span.muted", THUMBNAILS),
    ]);
    const python = [
      "from fewsight_client import Offline  # pip install 'fewsight-client[offline]'",
      "",
      `answer = Offline("${FILE}").classify("photo.jpg")`,
      task === "objects" ? "print(answer.counts)" : "print(answer.decision, answer.confidence)",
    ];
    fill(this.#code, command(["Run the file in Python", python.join("\n")]));
  }

  /** It is made by a job, since that may take longer than a proxy waits. */
  async #fetch() {
    const [workspace, status] = [this.#workspace, this.#status];
    const signal = AbortSignal.any([(this.#running = new AbortController()).signal, this.#signal]);
    const { key } = workspace;
    this.update();
    await status.attempt(async () => {
      status.progress("Making the model…");
      try {
        const query = { format: "onnx", ...this.#asked };
        const onJob = ({ done, total }) => status.progress("Making the model…", total ? done / total : null);
        const job = await runJob("GET", workspace.path("export"), { query, key, signal, onJob });
        status.progress("Downloading…");
        download(job instanceof Blob ? job : await request("GET", `jobs/${job.id}/file`, { key, signal }), FILE);
        if (job.id) await request("DELETE", `jobs/${job.id}/file`, { key }).catch(() => {}); // it expires anyway
      } catch (error) {
        if (!signal.aborted) throw error;
      }
    });
    this.#running = null;
    this.update();
  }
}
