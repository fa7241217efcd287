// One query's answer: what it is, why, and how to correct it.

import { ask } from "../ui/dialog.js";
import { bar, button, h } from "../ui/dom.js";
import { askClass } from "../episode/naming.js";
import { overlay } from "../ui/picture.js";
import { Status } from "../ui/status.js";
import { heatSwitch } from "../examples/viewer.js";
import { count, percent } from "../ui/phrases.js";

const SCORES_SHOWN = 3;

export function drawAnswer(view, query) {
  const { path, prediction, error, picture, order } = query;
  const { batch } = view.workspace;
  const names = (text) => ({ "aria-label": `${text}: ${path}`, "data-key": `${text}/${order}` });
  const opener =
    picture &&
    button("tile", overlay(view.thumbnails.ofBlob(picture), prediction), () => viewLarge(view, query), names("Open"));
  const retry = batch.canRetry(query) && button("link", "Try again", () => batch.ask([query]), names("Try again"));
  const correction = button(
    "link",
    query.exampleId ? "Change it" : "Correct it",
    () => correct(view, query),
    names("Correct it"),
  );
  const body = error ? h("p.error", error.message, " ", retry) : (prediction.objects ? tally : verdict)(view, query, correction);
  return h(
    "article.answer",
    { "aria-label": path },
    opener ?? h("span.picture.missing"),
    h("div", h("p.name", path), body),
  );
}

function verdict({ workspace, thumbnails }, query, correction) {
  const { label, confidence, scores, unknown, stage, evidence, accepted, anomaly } = query.prediction;
  const example = workspace.batch.exampleOf(query);
  if (example)
    return [
      h("header", h("h3", example.label), correction),
      h("p.note", "Your label. It is now an example of that class."),
    ];
  const score = (one) => h("li", h("bdi", one.label), bar(one.probability), h("span", percent(one.probability)));
  const alike = (image) =>
    Object.assign(thumbnails.show({ ...image, role: "support" }), { role: "img", title: image.name });
  const isAlone = scores.length === 1;
  const doubt = h(
    "span.badge.warn",
    anomaly === null ? "Unlike any class" : isAlone ? "Departs from normal" : "Unlike any class or defect shown",
  );
  return [
    h(
      "header",
      h("h3", unknown ? "Unknown" : label),
      unknown ? doubt : h("strong.confidence", percent(confidence)),
      correction,
    ),
    h(
      "div.reasons",
      !isAlone && h(unknown ? "ul.scores.muted" : "ul.scores", scores.slice(0, SCORES_SHOWN).map(score)),
      evidence.length > 0 &&
        h("div.evidence", h("span.muted", unknown ? "Nearest" : "Resembles"), h("div", evidence.map(alike))),
    ),
    anomaly !== null &&
      h("p.muted.small", `Departure from normal: ${anomaly.toFixed(2)}. About 1 in 20 normal images passes 1.`),
    stage === "local" && h("p.note", "A close call, settled by comparing details."),
    accepted === false && h("p.note", "Not sure enough for your promise: a person should look."),
    workspace.batch.isOld(query) && h("p.note", "Answered before the last change."),
  ];
}

/** Of a frame. */
function tally({ workspace }, query) {
  const { objects, counts } = query.prediction;
  const found = Object.entries(counts).filter(([, number]) => number);
  const undecided = objects.filter(({ decision }) => decision === null).length;
  return [
    h("header", h("h3", objects.length ? count(objects.length, "object") : "No objects")),
    h(
      "p",
      found.map(([label, number], at) => [at > 0 && ", ", h("bdi", label), ` × ${number}`]),
    ),
    undecided > 0 && h("p.note", `A person should look at ${undecided} of them.`),
    workspace.batch.isOld(query) && h("p.note", "Answered before the last change."),
  ];
}

function viewLarge({ workspace, thumbnails }, query) {
  const [frame, status] = [thumbnails.ofBlob(query.picture), new Status()];
  frame.classList.add("large");
  if (query.prediction.objects) return ask(query.path, () => [overlay(frame, query.prediction)], null, "wide");
  status.attempt(async () => overlay(frame, await workspace.batch.highlights(query)));
  const hint = workspace.episode.normal
    ? "Warm areas depart from the normal class."
    : "Warm areas speak for this class over the next best.";
  ask(
    query.path,
    () => [frame, status.element, h("div.actions", heatSwitch(frame, true), h("p.muted", hint))],
    null,
    "wide",
  );
}

function correct({ workspace, thumbnails }, query) {
  const { labels, batch } = workspace;
  askClass(`What does ${query.path} show?`, {
    labels,
    text: "Make it an example",
    run: (label) => batch.correct(query, label),
    likely: query.prediction.scores.map(({ label }) => label).filter((label) => labels.includes(label)),
    subject: h(
      "div.subject",
      thumbnails.ofBlob(query.picture),
      h("p", "The image becomes an example of the class you choose, and counts from the next answer on."),
    ),
  });
}
