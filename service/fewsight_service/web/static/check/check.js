// How the classifier fares on labelled images that it never learned from.

import { card, fill, h, refill } from "../ui/dom.js";
import { dropZone } from "../uploads/files.js";
import { gallery } from "../examples/gallery.js";
import { confusionMatrix } from "./matrix.js";
import { promisePicker } from "./promise.js";
import { figure } from "../examples/report.js";
import { Status } from "../ui/status.js";
import { count, percent } from "../ui/phrases.js";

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
    const lack = episode.class_count
      ? !episode.holdout_count && "There is no holdout yet."
      : "There are no examples yet.";
    if (lack) {
      fill(this.#figures, h("p.muted", lack));
      return fill(this.#details);
    }
    this.#status.attempt(async () => {
      this.#status.progress(`Checking ${count(episode.holdout_count, "image")}…`);
      const [evaluation, holdout] = await Promise.all([
        workspace.request("GET", ["evaluation"]),
        workspace.images("holdout"),
      ]);
      if (episode !== workspace.episode) return;
      const isOfFrames = evaluation.objects !== null;
      const warnings = evaluation.warnings.map(({ message }) => h("p.warning", message));
      fill(this.#figures, warnings, isOfFrames ? frameFigures(evaluation) : this.#drawFigures(evaluation));
      const repeats = new Set(evaluation.leaks.map(({ id }) => id));
      const leaks = holdout.filter(({ id }) => repeats.has(id));
      refill(this.#details, () => [
        isOfFrames && card("The frames", "Their boxes are set through the API.", gallery(this.#view, holdout)),
        !isOfFrames &&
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

function frameFigures({ images, objects, mean_ap50: precision, counting_error: error, missed, false_alarms: alarms }) {
  if (precision === null) return h("p.muted", "The holdout has no new frame with objects of these classes.");
  return h(
    "section.report",
    { "aria-label": "Holdout" },
    figure(percent(precision), "Average precision", `Of ${count(objects, "object")} in ${count(images, "frame")}`),
    figure(error.toFixed(2), "Counting error", "Objects a frame"),
    figure(percent(missed), "Not found", "Of the marked objects"),
    alarms !== null && figure(percent(alarms), "Not marked", "Of the objects found"),
  );
}
