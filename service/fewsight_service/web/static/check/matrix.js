// The confusion matrix. Each cell opens its images.

import { gallery } from "../examples/gallery.js";
import { button, card, h, refill, styled, table } from "../ui/dom.js";
import { count, percent } from "../ui/phrases.js";

const MOST_CLASSES = 20;
const UNKNOWN = null; // as a decision. It is the right one for an image of a class that the episode lacks

const sureness = ({ decision, predicted, confidence }) =>
  decision === UNKNOWN ? h("bdi", `Nearest: ${predicted}`) : `${percent(confidence)} sure`;

/** `opened` remembers the open cell, as {truth, answer}. */
export function confusionMatrix(view, { classes, mistakes }, holdout, opened) {
  const known = new Set(view.workspace.labels);
  const wrong = new Map(mistakes.map((mistake) => [mistake.id, mistake]));
  const answerOf = ({ id, label }) => (wrong.has(id) ? wrong.get(id).decision : known.has(label) ? label : UNKNOWN);
  const byTruth = Map.groupBy(holdout, ({ label }) => label);
  const missesOf = ({ images, recall }) => images * (1 - recall);
  const scored = classes.filter(({ images }) => images);
  const rows =
    scored.length > MOST_CLASSES
      ? scored.toSorted((one, other) => missesOf(other) - missesOf(one)).slice(0, MOST_CLASSES)
      : scored;
  const cells = new Map(rows.map(({ label }) => [label, Map.groupBy(byTruth.get(label) ?? [], answerOf)]));
  const columns = [
    ...new Set([
      ...rows.map(({ label }) => (known.has(label) ? label : UNKNOWN)),
      ...[...cells.values()].flatMap((row) => [...row.keys()]),
    ]),
  ];
  const describe = (truth, answer, images) =>
    `${count(images.length, "image")} of ${truth}, answered as ${answer ?? "unknown"}`;

  const shown = h("section.gallery", { "aria-label": "The cell's images", ariaLive: "polite" });
  const open = (truth, answer) => {
    const images = cells.get(truth)?.get(answer);
    const caption = ({ id }) => h("span.caption", wrong.has(id) ? sureness(wrong.get(id)) : "");
    Object.assign(opened, { truth, answer });
    refill(shown, () => images && [h("h3", describe(truth, answer, images)), gallery(view, images, { caption })]);
  };
  const cell = (truth, total, answer) => {
    const images = cells.get(truth).get(answer);
    if (!images) return h("span.muted", "·");
    const press = () => {
      open(truth, answer);
      shown.scrollIntoView({ block: "nearest" });
    };
    const element = button(wrong.has(images[0].id) ? "count.wrong" : "count", String(images.length), press, {
      "aria-label": describe(truth, answer, images),
    });
    return styled(element, { "--share": images.length / total });
  };
  open(opened.truth, opened.answer);
  const grid = table(
    "Confusion matrix",
    [
      "Is ↓, answered as →",
      ...columns.map((label) => h("span.column", { title: label ?? "" }, label ?? "Unknown")),
      "Right",
    ],
    rows.map(({ label, images, recall }) => [
      label,
      ...columns.map((answer) => cell(label, images, answer)),
      percent(recall),
    ]),
  );
  grid.classList.add("matrix");
  const cut =
    rows.length < scored.length
      ? ` These are the ${rows.length} classes with the most mistakes, of ${scored.length}.`
      : "";
  return card("What is taken for what", `Press a number to see its images.${cut}`, grid, shown);
}
