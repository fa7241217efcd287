// One episode: its heading and actions, with the support on one side and the queries on the other.

import { episodePath, request } from "./api.js";
import { showCurl } from "./curl.js";
import { askText, confirm } from "./dialog.js";
import { button, fill, h, refill, size } from "./dom.js";
import { QueryPanel } from "./queries.js";
import { Status } from "./status.js";
import { SupportPanel } from "./support.js";
import { Thumbnails } from "./thumbnails.js";

const METHODS = { icrl: "ICRL-Net", ipn: "IPN" };

export class EpisodeView {
  element = h("div.episode", { "data-tab": "support" });
  episode = null;
  #heading = h("header.heading");
  #status = new Status();
  #support;
  #queries;

  constructor(id, arrival = {}) {
    this.path = (...rest) => episodePath(id, ...rest);
    this.thumbnails = new Thumbnails(id);
    this.#support = new SupportPanel(this);
    this.#queries = new QueryPanel(this);
    fill(this.element, this.#status.element);
    this.#status.attempt(async () => {
      const episode = arrival.episode ?? (await request("GET", this.path()));
      const panels = h("div.panels", this.#support.element, this.#queries.element);
      fill(this.element, this.#heading, this.#status.element, this.#tabs(), panels);
      this.show(episode);
      this.#support.status.finish(arrival.episode ? arrival : episode);
      if (arrival.queries) this.#queries.classify(arrival.queries);
    });
  }

  get labels() {
    return this.episode.classes.map(({ label }) => label);
  }

  /** Sends a change, and shows the episode that it answers with. */
  async change(method, path, options) {
    const episode = await request(method, path, options);
    this.show(episode);
    this.#support.status.finish(episode);
  }

  show(episode) {
    if (episode.version < this.episode?.version) return; // overtaken by a later change
    this.episode = episode;
    // A dialog that made the change is about to close. Drawing after that lets the focus be kept.
    setTimeout(() => {
      if (!this.element.isConnected) return;
      this.#drawHeading();
      this.#support.update();
      this.#queries.update();
    });
  }

  close() {
    this.thumbnails.close();
    this.#queries.clear();
  }

  /** A narrow screen shows one panel at a time. On a wide one, these are the keyboard's skip links. */
  #tabs() {
    const panels = { support: this.#support, queries: this.#queries };
    const tab = (name, text) =>
      button(`tab-${name}`, text, () => {
        this.element.dataset.tab = name;
        panels[name].element.focus({ preventScroll: true });
      });
    return h("nav.tabs", { "aria-label": "Panels" }, tab("support", "Support"), tab("queries", "Classify"));
  }

  #drawHeading() {
    const { id, name, method, expires_at: expiry } = this.episode;
    document.title = `${name ?? id} · Fewsight`;
    const option = ([value, text]) => h("option", { value, selected: value === method }, text);
    const onchange = async ({ target }) => {
      await this.#status.attempt(() => this.change("PATCH", this.path(), { json: { method: target.value } }));
      target.value = this.episode.method;
    };
    const action = (text, run) => button("", text, run, { "data-key": text });
    const expires = expiry && ` · expires ${new Date(expiry).toLocaleString()}`;
    refill(this.#heading, () => [
      h("div", h("h1", name ?? "Unnamed episode"), h("p.muted", size(this.episode), h("span.id", " · ", h("code", id)), expires)),
      h(
        "div.actions",
        h("select", { onchange, "aria-label": "Method", "data-key": "method" }, Object.entries(METHODS).map(option)),
        action("Rename", () => this.#rename()),
        action("curl", () => showCurl(this)),
        action("Export", () => this.#export()),
        action("Delete", () => this.#delete()),
      ),
    ]);
  }

  #rename() {
    const run = (name) => this.change("PATCH", this.path(), { json: { name } });
    askText("Rename the episode", { label: "Name", text: "Save", value: this.episode.name ?? "", run });
  }

  #export() {
    this.#status.attempt(async () => {
      this.#status.progress("Packing the images…");
      const href = URL.createObjectURL(await request("GET", this.path("export")));
      h("a", { href, download: `${this.episode.name ?? this.episode.id}.zip` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      this.#status.clear();
    });
  }

  #delete() {
    const { id, name } = this.episode;
    confirm(`Delete ${name ?? id}?`, "Its classes and images are removed for good.", "Delete episode", async () => {
      await request("DELETE", this.path());
      location.replace("#");
    });
  }
}
