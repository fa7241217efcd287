// How the classifier fares on labelled images that it never learned from.

import { gallery } from "../examples/gallery.js";
import { figure } from "../examples/report.js";
import { card, fill, h, refill } from "../ui/dom.js";
import { count, percent } from "../ui/phrases.js";
import { Status } from "../ui/status.js";
import { dropZone } from "../uploads/files.js";
import { confusionMatrix } from "./matrix.js";
import { objectDetails, objectFigures } from "./objects.js";
import { promisePicker } from "./promise.js";

export class CheckPanel {
  #view;
  #status = new Status();
  #figures = h("div");
  #details = h("div.stack");
  #opened = {}; // the matrix's cell, which stays open across changes

  constructor(view) {
    this.#view = view;
    const zone = dropZone(
      "Add images to check with",
      "Class folders of images that are not among the examples.",
      (items) => view.notices.receive(items, { role: "holdout" }),
    );
    const hint =
      "The holdout is labelled images that never teach. Pick them as real queries will come, or label some at random under Label.";
    this.element = h("div.stack", card("Check", hint, zone, this.#status.element, this.#figures), this.#details);
  }

  update() {
    const { workspace } = this.#view;
    const { episode } = workspace;
    if (!episode.holdout_count) {
      fill(this.#figures, h("p.muted", "There is no holdout yet."));
      return fill(this.#details);
    }
    this.#status.attempt(async () => {
      this.#status.progress(`Checking ${count(episode.holdout_count, "image")}…`);
      const [evaluation, holdout] = await Promise.all([
        episode.class_count > 0 && workspace.request("GET", ["evaluation"]),
        workspace.images("holdout"),
      ]);
      if (episode !== workspace.episode) return;
      if (!evaluation) return this.#drawUnscored(holdout);
      const ofObjects = evaluation.objects !== null;
      const warnings = evaluation.warnings.map(({ message }) => h("p.warning", message));
      fill(this.#figures, warnings, ofObjects ? objectFigures(evaluation) : this.#drawFigures(evaluation));
      const repeats = new Set(evaluation.leaks.map(({ id }) => id));
      const leaks = holdout.filter(({ id }) => repeats.has(id));
      refill(this.#details, () => [
        ofObjects && objectDetails(this.#view, evaluation, holdout),
        !ofObjects &&
          evaluation.images > 0 &&
          confusionMatrix(
            this.#view,
            evaluation,
            holdout.filter(({ id }) => !repeats.has(id)),
            this.#opened,
          ),
        evaluation.thresholds.length > 0 && promisePicker(workspace, evaluation),
        leaks.length > 0 &&
          card(
            `${count(leaks.length, "image")} not counted`,
            "They repeat an example, so they would flatter the figures.",
            gallery(this.#view, leaks),
          ),
      ]);
    });
  }

  /** The promise may have been changed under Ship. */
  revisit() {
    this.update();
  }

  #drawUnscored(holdout) {
    const caption = ({ label }) => h("bdi.caption", label);
    const held = count(holdout.length, "image is", "images are");
    fill(this.#figures, h("p.muted", `${held} held out. Add examples to score them.`));
    refill(this.#details, () => card("The holdout", null, gallery(this.#view, holdout, { caption })));
  }

  #drawFigures({ accuracy, interval, images, unknown, missed, false_alarms: alarms, classes, warnings }) {
    if (accuracy === null) return h("p.muted", "Every image of the holdout repeats an example. Add others.");
    if (classes.length < 2 && !this.#view.workspace.episode.normal && !unknown)
      return h("p.muted", "With one class there is nothing to get wrong. Add another.");
    const isTelling = classes.length > 1 && !warnings.some(({ code }) => code === "holdout_unknown");
    return h(
      "section.report",
      { "aria-label": "Holdout" },
      isTelling &&
        figure(
          percent(accuracy),
          `Right, of ${count(images, "image")}`,
          `On new images, most likely ${interval.map(percent).join(" to ")}`,
        ),
      unknown > 0 && figure(percent(unknown), "Unknown", "Of a known class, but not answered"),
      missed !== null && figure(percent(missed), "Defects missed", "Passed as normal"),
      alarms !== null && figure(percent(alarms), "False alarms", "Normal, but flagged"),
    );
  }
}
