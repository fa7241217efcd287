// Putting the classifier to work: its versions, the code that calls it, and how its queries fare.

import { drawActivity } from "./activity.js";
import { card, fill, h, refill, select } from "../ui/dom.js";
import { snippets } from "./snippets.js";
import { Status } from "../ui/status.js";
import { Versions } from "./versions.js";

export class ShipPanel {
  #workspace;
  #versions;
  #status = new Status();
  #code = h("div.stack");
  #activity = h("div.stack");
  #tags = [];
  #tag;

  constructor({ workspace }) {
    this.#workspace = workspace;
    this.#versions = new Versions(workspace);
    this.element = h(
      "div.stack",
      this.#status.element,
      this.#versions.element,
      card(
        "Call it",
        "A tag keeps its version, and any holdout that it was set with, until you set it again.",
        this.#code,
      ),
      card("Activity", "Queries in the last 30 days, from every caller.", this.#activity),
    );
  }

  update() {
    this.#status.attempt(async () => {
      const { versions } = await this.#workspace.request("GET", ["versions"]);
      this.#tags = versions.flatMap(({ tags }) => tags);
      this.#versions.show(versions);
      this.#drawCode();
      fill(this.#activity, drawActivity(await this.#workspace.request("GET", ["activity"])));
    });
  }

  revisit() {
    this.update();
  }

  #drawCode() {
    const tag = this.#tag === null || this.#tags.includes(this.#tag) ? this.#tag : (this.#tags[0] ?? null);
    const choose = (chosen) => {
      this.#tag = chosen;
      this.#drawCode();
    };
    const { method } = this.#workspace.episode;
    const setMethod = (chosen) =>
      this.#status.attempt(() =>
        this.#workspace.edit("Changed the method.", "PATCH", [], { json: { method: chosen } }),
      );
    refill(this.#code, () => [
      h(
        "div.actions.options",
        select("Version", [...this.#tags.map((each) => [each, each]), [null, "always the latest"]], tag, choose),
        select(
          "Method",
          [
            ["icrl", "ICRL-Net"],
            ["ipn", "IPN"],
          ],
          method,
          setMethod,
        ),
      ),
      snippets(this.#workspace, tag),
    ]);
  }
}
