// How an episode of objects fares on its holdout of frames.

import { gallery } from "../examples/gallery.js";
import { figure } from "../examples/report.js";
import { card, h, table } from "../ui/dom.js";
import { count, percent } from "../ui/phrases.js";

const off = (error) => error?.toFixed(2) ?? "–";

export function objectFigures({ ap50, counting_error: error, missed, false_alarms: alarms, images, objects }) {
  if (ap50 === null) return h("p.muted", "The holdout has no new frame with objects of these classes.");
  return h(
    "section.report",
    { "aria-label": "Holdout" },
    figure(off(error), "Miscounted in a frame", `On average, over ${count(images, "frame")}`),
    figure(percent(missed), "Objects missed", `Of ${count(objects, "marked object")}`),
    figure(percent(alarms), "False finds", "Found where you marked nothing"),
    figure(percent(ap50), "Average precision", "Of the boxes, at an overlap of a half"),
  );
}

export function objectDetails(view, { classes, mistakes }, holdout) {
  const row = (each) => [
    h("bdi", each.label),
    String(each.images),
    percent(each.recall),
    percent(each.precision),
    off(each.counting_error),
  ];
  const wrong = Map.groupBy(mistakes, ({ id }) => id);
  const mistakesIn = ({ id }) => wrong.get(id)?.length ?? 0;
  const caption = (frame) => h("span.caption", count(mistakesIn(frame), "mistake"));
  const frames = holdout.toSorted((one, other) => mistakesIn(other) - mistakesIn(one));
  return card(
    "Class by class",
    "The frames with the most mistakes come first. Open one to see or correct your own boxes.",
    table("Classes", ["Class", "Marked", "Found and named", "Finds that are right", "Miscounted"], classes.map(row)),
    gallery(view, frames, { caption }),
  );
}
