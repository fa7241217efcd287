// What every tab of an episode shows above it: an upload's progress, and the warnings.

import { button, h, refill } from "./dom.js";
import { chooseFiles } from "./files.js";
import { anyImages, labelledImages } from "./intake.js";
import { failure, Status, working } from "./status.js";
import { count } from "./words.js";

const MOST_SHOWN = 200;
const PLAINLY = {
  weak_episode:
    "These classes are hard to tell apart, so answers are unsure. Check the labels and add examples. If they differ by a small defect, name the class that has none.",
  small_pictures:
    "The stored pictures are small for this much detail. If your originals are larger, remove these examples and add them again.",
};

export class Notices {
  status = new Status();
  #upload = h("div.upload");
  #warnings = h("div");
  #shown = "";
  element = h("div.notices", this.#upload, this.status.element, this.#warnings);

  constructor(workspace) {
    this.workspace = workspace;
  }

  /** Queues what was handed over as examples, as the holdout, or as unlabelled. */
  receive(items, { role = "support", onto, resuming } = {}) {
    return this.status.attempt(async () => {
      const { labels, uploads, memory } = this.workspace;
      this.status.progress("Looking for images…");
      const found = await (role === "pool" ? anyImages(items) : labelledImages(items, { role, labels, onto }));
      if (!found) return;
      memory.note({ source: { role, onto } });
      uploads.add(found, { resuming });
    });
  }

  update() {
    refill(this.#upload, () => this.#drawUpload());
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
    const details = h("details", { open: texts.length <= 5 }, h("summary", count(texts.length, "warning")), list);
    refill(this.#warnings, () => texts.length > 0 && h("div.warning", details, button("quiet", "Dismiss", dismiss)));
  }

  #drawUpload() {
    const { uploads, memory } = this.workspace;
    const { progress } = uploads;
    if (!progress) return null;
    const text = `${progress.arrived.toLocaleString("en")} of ${count(progress.total, "image")} arrived`;
    const giveUp = (shown) => button("", shown, () => uploads.stop());
    if (uploads.isRunning)
      return h("div.running", working(text, progress.arrived / progress.total), giveUp("Send no more"));
    if (uploads.canGoOn) {
      const message = `${text}. ${uploads.error.message}`;
      return failure(
        { message },
        button("", "Send the rest", () => uploads.run()),
        giveUp("Leave it at that"),
      );
    }
    const again = (shown, properties) =>
      button("", shown, () =>
        chooseFiles((items) => this.receive(items, { ...memory.notes.source, resuming: true }), properties),
      );
    const message = `The upload was cut short: ${text}. Choose the same folder or files, and the rest will be sent.`;
    return failure(
      { message },
      again("Choose the folder again", { webkitdirectory: true }),
      again("Choose the files again"),
      giveUp("Leave it at that"),
    );
  }
}
