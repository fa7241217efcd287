// What every tab of an episode shows above it: the uploads' progress, and the warnings.

import { button, h, refill } from "../ui/dom.js";
import { count } from "../ui/phrases.js";
import { Status } from "../ui/status.js";
import { uploadList } from "../uploads/progress.js";

const MOST_SHOWN = 200;
const PLAINLY = {
  weak_episode:
    "These classes are hard to tell apart, so answers are unsure. Check the labels and add examples. If they differ by a small defect, name the class that has none.",
  small_pictures:
    "The stored pictures are small for this much detail. If your originals are larger, add the same files again: each replaces its small picture.",
};

export class Notices {
  status = new Status();
  #warnings = h("div");
  #shown = "";

  constructor({ workspace, signal }) {
    this.workspace = workspace;
    this.element = h("div.notices", uploadList(workspace.uploads, signal), this.status.element, this.#warnings);
  }

  /** Uploads what was handed over to a `role`, and perhaps `onto` a class. */
  receive(items, target) {
    return this.status.attempt(async () => {
      this.status.progress("Looking for images…");
      this.workspace.uploads.add(await items, target);
    });
  }

  update() {
    const { episode, warnings, memory } = this.workspace;
    const dismissed = new Set(memory.notes.dismissed);
    const standing = episode.warnings
      .filter(({ code }) => code !== "duplicate_image")
      .map(({ code, message }) => PLAINLY[code] ?? message);
    const texts = [
      ...new Set([...warnings.map(({ message }) => message), ...standing.filter((text) => !dismissed.has(text))]),
    ];
    if (this.#shown === (this.#shown = texts.join("\n"))) return;
    const dismiss = () => {
      memory.note({ dismissed: [...new Set([...dismissed, ...standing])] });
      warnings.length = 0;
      this.update();
    };
    const list = h(
      "ul",
      texts.slice(0, MOST_SHOWN).map((text) => h("li", text)),
    );
    const lost = new Set(warnings.filter(({ code }) => code === "unreadable_image").map(({ message }) => message)).size;
    const summary = [count(texts.length, "warning"), lost > 0 && `: ${count(lost, "file was", "files were")} left out`];
    const details = h("details", { open: texts.length <= 5 }, h("summary", summary), list);
    refill(this.#warnings, () => texts.length > 0 && h("div.warning", details, button("quiet", "Dismiss", dismiss)));
  }
}
