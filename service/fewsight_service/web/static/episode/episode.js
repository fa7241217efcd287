// One episode: its heading, its notices, and a tab for each step of the work.

import { request } from "../api/requests.js";
import { CheckPanel } from "../check/check.js";
import { askText, confirm } from "../ui/dialog.js";
import { button, download, fill, h, refill } from "../ui/dom.js";
import { ExamplesPanel } from "../examples/examples.js";
import { LabelPanel } from "../label/label.js";
import { checkName } from "./naming.js";
import { Notices } from "./notices.js";
import { QueryPanel } from "../classify/queries.js";
import { Selection } from "../examples/selection.js";
import { ShipPanel } from "../ship/ship.js";
import { Thumbnails } from "./thumbnails.js";
import { moment, size } from "../ui/phrases.js";
import { Workspace } from "./workspace.js";
import { Status } from "../ui/status.js";

const TABS = {
  label: ["Label", LabelPanel],
  examples: ["Examples", ExamplesPanel],
  classify: ["Classify", QueryPanel],
  check: ["Check", CheckPanel],
  ship: ["Ship", ShipPanel],
};
const SIDE_BY_SIDE = ["examples", "classify"];
const WIDE = matchMedia("(min-width: 60.01rem)");
const MAX_NAME_LENGTH = 100;

/** A panel has an `element`, and `update()`, which is called when it is in view and the episode has changed. */
export class EpisodeView {
  element = h("div.episode");
  #heading = h("header.heading");
  #tabs = h("nav.tabs", { "aria-label": "Steps" });
  #panels = new Map();
  #current = new Set(); // the tabs whose panels show the episode as it is
  #scrolls = {};
  #closing = new AbortController();
  #tab;

  constructor(id, tab) {
    const status = new Status();
    [this.id, this.#tab] = [id, tab];
    fill(this.element, status.element);
    status.attempt(async () => {
      status.progress("Loading…");
      const workspace = Workspace.of(await request("GET", `episodes/${id}`));
      if (!this.signal.aborted) this.#open(workspace);
    });
  }

  /** Ends the listeners of whatever the view holds. */
  get signal() {
    return this.#closing.signal;
  }

  close() {
    this.#closing.abort();
    this.thumbnails?.close();
  }

  showTab(tab) {
    const next = Object.hasOwn(TABS, tab) ? tab : "examples";
    if (!this.workspace) return void (this.#tab = next);
    this.#scrolls[this.#tab] = scrollY;
    this.#tab = next;
    this.selection.clear();
    this.#drawPanels();
    scrollTo(0, this.#scrolls[next] ?? 0);
  }

  #open(workspace) {
    const { signal } = this;
    this.workspace = workspace;
    this.thumbnails = new Thumbnails(workspace);
    this.notices = new Notices(this);
    this.selection = new Selection(this);
    for (const [tab, [, Panel]] of Object.entries(TABS)) this.#panels.set(tab, new Panel(this));
    const panels = h(
      "div.panels",
      [...this.#panels.values()].map(({ element }) => element),
    );
    fill(this.element, this.#heading, this.#tabs, this.notices.element, panels, this.selection.element);
    const changed = () => {
      this.#current.clear();
      this.#drawHeading();
      this.#drawPanels();
      this.notices.update();
    };
    workspace.addEventListener("change", changed, { signal });
    workspace.addEventListener("news", () => this.notices.update(), { signal });
    WIDE.addEventListener("change", () => this.#drawPanels(), { signal });
    this.#tab = Object.hasOwn(TABS, this.#tab) ? this.#tab : "examples";
    changed();
  }

  #drawPanels() {
    const shown = WIDE.matches && SIDE_BY_SIDE.includes(this.#tab) ? SIDE_BY_SIDE : [this.#tab];
    const link = ([tab, [text]]) =>
      h(
        "a",
        { href: `#/episodes/${this.id}/${tab}`, ariaCurrent: shown.includes(tab) ? "page" : null, "data-key": tab },
        text,
      );
    refill(this.#tabs, () => Object.entries(TABS).map(link));
    this.element.classList.toggle("split", shown.length > 1);
    for (const [tab, panel] of this.#panels) {
      panel.element.hidden = !shown.includes(tab);
      if (panel.element.hidden) continue;
      if (this.#current.has(tab)) panel.revisit?.();
      else panel.update();
      this.#current.add(tab);
    }
    this.thumbnails.prune();
  }

  #drawHeading() {
    const { episode } = this.workspace;
    document.title = `${episode.name ?? this.id} · Fewsight`;
    const expires = episode.expires_at && ` · expires ${moment(episode.expires_at)}`;
    refill(this.#heading, () => [
      h(
        "div",
        h("h1", episode.name ?? "Unnamed episode"),
        h("p.muted", size(episode), h("span.id", " · ", h("code", this.id)), expires),
      ),
      h(
        "div.actions",
        button("", "Rename", () => this.#rename()),
        button("", "Export", () => this.#export()),
        button("", "Delete", () => this.#delete()),
      ),
    ]);
  }

  #rename() {
    const run = (name) => {
      checkName(name, "episode", MAX_NAME_LENGTH);
      return this.workspace.edit("Renamed the episode.", "PATCH", [], { json: { name } });
    };
    askText("Rename the episode", { label: "Name", text: "Save", value: this.workspace.episode.name ?? "", run });
  }

  #export() {
    const { status } = this.notices;
    status.attempt(async () => {
      status.progress("Packing the images…");
      download(await this.workspace.request("GET", ["export"]), `${this.workspace.episode.name ?? this.id}.zip`);
    });
  }

  #delete() {
    const { episode } = this.workspace;
    confirm(
      `Delete ${episode.name ?? this.id}?`,
      `It goes for good, with all its versions: ${size(episode)}.`,
      "Delete episode",
      async () => {
        await this.workspace.delete(episode.etag);
        location.replace("#");
      },
    );
  }
}
