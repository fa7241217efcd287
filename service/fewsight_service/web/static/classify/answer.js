// One query's answer: what it is, why, and how to correct it.

import { BoxEditor } from "../boxes/editor.js";
import { askClass } from "../episode/naming.js";
import { heatSwitch } from "../examples/viewer.js";
import { ask } from "../ui/dialog.js";
import { bar, button, h } from "../ui/dom.js";
import { count, percent, tally } from "../ui/phrases.js";
import { overlay } from "../ui/picture.js";
import { Status } from "../ui/status.js";

const SCORES_SHOWN = 3;

/** What goes into its article. */
export function drawAnswer(view, query) {
  const { path, prediction, error, picture, order } = query;
  const { batch, episode } = view.workspace;
  const action = (style, content, text, run) =>
    button(style, content, run, { "aria-label": `${text}: ${path}`, "data-key": `${text}/${order}` });
  const shown = picture && overlay(view.thumbnails.ofBlob(picture), prediction, episode.crop);
  const retry = batch.canRetry(query) && action("link", "Try again", "Try again", () => batch.ask([query]));
  const correction = action("link", batch.exampleOf(query) ? "Change it" : "Correct it", "Correct it", () =>
    (view.workspace.episode.task === "objects" ? correctObjects : correctClass)(view, query),
  );
  const old = batch.isOld(query) && h("span.badge.warn", { title: "Answered before the last change" }, "Old answer");
  return [
    shown ? action("tile", shown, "Open", () => viewLarge(view, query)) : h("span.picture.missing"),
    h(
      "div",
      h("p.name", path, old && " ", old),
      error ? h("p.error", error.message, " ", retry) : verdict(view, query, correction),
    ),
  ];
}

/** With one class there is nothing to be sure against, so it says only whether the image is like that class. */
export function headline({ label, confidence, unknown, anomaly, objects, counts }, { class_count: classes }) {
  if (objects) {
    const unsure = objects.filter(({ decision }) => decision === null).length;
    return [
      h("h3", tally(Object.entries(counts))),
      unsure > 0 && h("span.badge.warn", `${unsure} unsure, not counted`),
    ];
  }
  const isInspected = anomaly !== null;
  if (unknown) {
    const unlike = classes === 1 ? "Departs from normal" : "Unlike any class or defect shown";
    return [h("h3", "Unknown"), h("span.badge.warn", isInspected ? unlike : "Unlike any class")];
  }
  const alike = h("span.badge.good", isInspected ? "Looks normal" : "Like its examples");
  return [h("h3", label), classes === 1 ? alike : h("strong.confidence", percent(confidence))];
}

function verdict({ workspace, thumbnails }, query, correction) {
  const { scores, unknown, stage, evidence, accepted, anomaly, objects } = query.prediction;
  const { episode, batch } = workspace;
  const example = batch.exampleOf(query);
  if (example) {
    const [title, note] = example.objects
      ? [count(example.objects.length, "object"), "Your boxes. The frame now teaches."]
      : [example.label, "Your label. It is now an example of that class."];
    return [h("header", h("h3", title), correction), h("p.note", note)];
  }
  const header = h("header", headline(query.prediction, episode), correction);
  if (objects) return header;
  const score = (one) => h("li", h("bdi", one.label), bar(one.probability), h("span", percent(one.probability)));
  const alike = (image) =>
    Object.assign(thumbnails.show({ ...image, role: "support" }), { role: "img", title: image.name });
  const examples = evidence.filter(({ id }) => workspace.support.has(id));
  return [
    header,
    h(
      "div.reasons",
      scores.length > 1 && h(unknown ? "ul.scores.muted" : "ul.scores", scores.slice(0, SCORES_SHOWN).map(score)),
      examples.length > 0 &&
        h("div.evidence", h("span.muted", unknown ? "Nearest" : "Resembles"), h("div", examples.map(alike))),
    ),
    anomaly !== null &&
      h("p.muted.small", `Departure from normal: ${anomaly.toFixed(2)}. About 1 in 20 normal images passes 1.`),
    stage === "local" && h("p.note", "A close call, settled by comparing details."),
    accepted === false && h("p.note", "Not sure enough for your promise: a person should look."),
  ];
}

function viewLarge({ workspace, thumbnails }, query) {
  const [frame, status] = [thumbnails.ofBlob(query.picture), new Status()];
  const { normal, crop } = workspace.episode;
  frame.classList.add("large");
  status.attempt(async () => overlay(frame, await workspace.batch.highlights(query), crop));
  const hint = normal
    ? "Warm areas depart from the normal class."
    : "Warm areas speak for this class over the next best.";
  const legend = query.prediction.objects
    ? headline(query.prediction, workspace.episode)
    : [heatSwitch(frame, true), h("p.muted", hint)];
  ask(query.path, () => [frame, status.element, h("div.actions", legend)], null, "wide");
}

function correctClass({ workspace, thumbnails }, query) {
  const guesses = () => query.prediction.scores.map(({ label }) => workspace.currentLabel(label));
  askClass(workspace, `What does ${query.path} show?`, {
    text: "Make it an example",
    run: (label) => workspace.batch.correct(query, { label }),
    likely: () => [...new Set(guesses())].filter((label) => workspace.labels.includes(label)),
    subject: h(
      "div.subject",
      thumbnails.ofBlob(query.picture),
      h("p", "The image becomes an example of the class you choose, and counts from the next answer on."),
    ),
  });
}

function correctObjects({ workspace, thumbnails }, query) {
  const { batch } = workspace;
  const found = (query.prediction.objects ?? []).map(({ box, decision }) => ({
    box,
    label: workspace.currentLabel(decision),
  }));
  const editor = new BoxEditor(workspace, "objects", batch.exampleOf(query)?.objects ?? found);
  const frame = thumbnails.ofBlob(query.picture);
  frame.classList.add("large");
  editor.attach(frame);
  const content = () => [frame, workspace.watch(() => editor.draw()), editor.element];
  const run = () => batch.correct(query, { objects: editor.marks });
  ask(`The objects in ${query.path}`, content, { text: "Teach with this frame", run }, "wide");
}
