// One episode: its heading, its notices, and a tab for each step of the work.

import { pause, request } from "../api/requests.js";
import { CameraPanel } from "../camera/camera.js";
import { CheckPanel } from "../check/check.js";
import { QueryPanel } from "../classify/queries.js";
import { ExamplesPanel } from "../examples/examples.js";
import { Selection } from "../examples/selection.js";
import { LabelPanel } from "../label/label.js";
import { ShipPanel } from "../ship/ship.js";
import { askText, confirm } from "../ui/dialog.js";
import { button, download, fill, h, refill } from "../ui/dom.js";
import { moment, size, titleOf } from "../ui/phrases.js";
import { keepingPlace } from "../ui/place.js";
import { Status } from "../ui/status.js";
import { Dock } from "./dock.js";
import { checkName, MAX_NAME_LENGTH } from "./naming.js";
import { Notices } from "./notices.js";
import { Thumbnails } from "./thumbnails.js";
import { Workspace } from "./workspace.js";
import { relyOn } from "./writer.js";

const TABS = {
  camera: ["Camera", CameraPanel],
  label: ["Label", LabelPanel],
  examples: ["Examples", ExamplesPanel],
  classify: ["Classify", QueryPanel],
  check: ["Check", CheckPanel],
  ship: ["Ship", ShipPanel],
};
const SIDE_BY_SIDE = ["examples", "classify"];
const WIDE = matchMedia("(min-width: 60.01rem)");
const CATCHING_UP = 5; // seconds between two looks for changes that were made elsewhere

/**
 * A panel has an `element`, and `update()`, which is called when it is in view and the episode has changed.
 * It may have `revisit()`, for when it is shown again with no change, and `leave()`.
 */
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
    if (next !== this.#tab) this.#panels.get(this.#tab).leave?.();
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
    this.dock = new Dock(this);
    for (const [tab, [, Panel]] of Object.entries(TABS)) this.#panels.set(tab, new Panel(this));
    const panels = h(
      "div.panels",
      [...this.#panels.values()].map(({ element }) => element),
    );
    fill(this.element, this.#heading, this.#tabs, this.notices.element, panels, this.dock.element);
    const changed = () => {
      this.#current.clear();
      this.#drawHeading();
      this.#drawPanels();
      this.notices.update();
    };
    workspace.addEventListener("change", () => keepingPlace(changed), { signal });
    workspace.addEventListener("news", () => keepingPlace(() => this.notices.update()), { signal });
    WIDE.addEventListener("change", () => this.#drawPanels(), { signal });
    this.#tab = Object.hasOwn(TABS, this.#tab) ? this.#tab : "examples";
    changed();
    this.#keepUp();
  }

  async #keepUp() {
    const { signal, workspace } = this;
    const report = (error) => error.code === "episode_not_found" && this.notices.status.fail(error); // others may pass
    const look = () => signal.aborted || document.hidden || workspace.catchUp().catch(report);
    document.addEventListener("visibilitychange", look, { signal });
    while (!signal.aborted) await pause(CATCHING_UP, signal).then(look);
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
    document.title = `${titleOf(episode)} · Fewsight`;
    const expires = episode.expires_at && ` · expires ${moment(episode.expires_at)}`;
    refill(this.#heading, () => [
      h(
        "div",
        h("h1", titleOf(episode)),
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
      return this.workspace.change("Renamed the episode.", "PATCH", [], { json: { name } });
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
    const { workspace } = this;
    const check = relyOn("The episode", () => workspace.episode.etag);
    const consequence = workspace.watch(() => `It goes for good, with all its versions: ${size(workspace.episode)}.`);
    confirm(`Delete ${titleOf(workspace.episode)}?`, consequence, "Delete episode", async () => {
      await workspace.delete(check);
      location.replace("#");
    });
  }
}
