// Putting the classifier to work: its versions, the code that calls it, a model to take away, and how its queries fare.

import { promiseChooser } from "../check/promise.js";
import { card, fill, h, refill, select } from "../ui/dom.js";
import { Status } from "../ui/status.js";
import { drawActivity } from "./activity.js";
import { ModelDownload } from "./model.js";
import { snippets } from "./snippets.js";
import { Versions } from "./versions.js";

export class ShipPanel {
  #workspace;
  #versions;
  #model;
  #status = new Status();
  #code = h("div.stack");
  #activity = h("div.stack");
  #tags = [];
  #loads = 0;

  constructor({ workspace, signal }) {
    this.#workspace = workspace;
    this.#versions = new Versions(workspace, () => this.update());
    this.#model = new ModelDownload(workspace, signal);
    this.element = h(
      "div.stack",
      this.#status.element,
      this.#versions.element,
      card("Call it", "These choices only write the commands. They change nothing in the episode.", this.#code),
      this.#model.element,
      card("Activity", "Queries in the last 30 days, from every caller.", this.#activity),
    );
  }

  update() {
    const load = ++this.#loads;
    this.#status.attempt(async () => {
      const { versions } = await this.#workspace.request("GET", ["versions"]);
      if (load !== this.#loads) return;
      const { memory } = this.#workspace;
      this.#tags = versions.flatMap(({ tags }) => tags);
      if (memory.notes.tag === undefined)
        memory.note({ tag: this.#tags.find((tag) => tag === "production") ?? this.#tags.at(-1) ?? null });
      this.#versions.show(versions);
      this.#drawCode();
      fill(this.#activity, drawActivity(await this.#workspace.request("GET", ["activity"])));
    });
  }

  revisit() {
    this.update();
  }

  /** The commands keep the tag and the promise that the user chose, even where those no longer work. */
  #drawCode() {
    const { memory, episode } = this.#workspace;
    const { tag = null, maxError = null } = memory.notes;
    const choose = (name) => (value) => {
      memory.note({ [name]: value });
      this.#drawCode();
    };
    const tags = [...new Set([...this.#tags, tag].filter(Boolean))].map((each) => [each, each]);
    const asked = { version: tag, max_error: maxError };
    refill(this.#code, () => [
      h(
        "div.actions.options",
        select("Version", [...tags, [null, "always the latest"]], tag, choose("tag")),
        promiseChooser(maxError, choose("maxError")),
      ),
      tag && !this.#tags.includes(tag) && h("p.warning", `There is no tag ${tag} now, so these commands will fail.`),
      maxError && !episode.holdout_count && h("p.warning", "A promise needs a holdout, and today's is empty."),
      snippets(this.#workspace, asked),
    ]);
    this.#model.update(asked);
  }
}
