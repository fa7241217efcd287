// One image, large: where its class was learned from, and what can be done with it.

import { BoxEditor } from "../boxes/editor.js";
import { markDefects, markObjects, move, remove } from "../episode/edits.js";
import { Conflict, relyOn } from "../episode/writer.js";
import { ask } from "../ui/dialog.js";
import { button, checkbox, h } from "../ui/dom.js";
import { percent } from "../ui/phrases.js";
import { Status } from "../ui/status.js";
import { askDestination } from "./selection.js";

const PLACES = {
  support: "An example of",
  holdout: "Held out, as",
  reject: "None of the classes",
  pool: "Not labelled yet",
};

export function heatSwitch(frame, checked) {
  frame.classList.toggle("plain", !checked);
  return checkbox("Heat map", checked, (shown) => frame.classList.toggle("plain", !shown));
}

export function viewImage(view, opened) {
  const { workspace, thumbnails } = view;
  const isExample = opened.role === "support";
  const current = () => (isExample ? workspace.support.get(opened.id) : opened);
  const present = () => current() ?? fail(new Conflict("It is no longer among the examples."));
  const [frame, status, editor] = [h("span.picture.large"), new Status(), editorFor(workspace, current())];
  const hasHeat = isExample && workspace.episode.task !== "objects";
  status.attempt(async () => {
    await thumbnails.load(frame, { ...opened, box: null });
    editor?.attach(frame);
    if (hasHeat) await thumbnails.addHeat(frame, opened);
  });
  const content = (act) => {
    const moveAway = async () => (await askDestination(view, () => [present()])) && act(() => {});
    const actions = [
      hasHeat && heatSwitch(frame, Boolean(workspace.episode.normal)),
      hasHeat && workspace.watch(() => rivalButton(workspace, current(), act)),
      button("", "Move to…", moveAway),
      button("danger", current().objects || opened.box ? "Remove the whole frame" : "Remove image", () =>
        act(() => remove(workspace, present())),
      ),
    ];
    const facts = workspace.watch(() => (editor?.draw(), describe(workspace, current(), opened)));
    return [frame, status.element, facts, editor?.element, h("div.actions", actions)];
  };
  const check = relyOn("Its marking", () => current()?.objects?.map(({ box }) => box) ?? current()?.boxes);
  const save = async () => {
    const [image, { marks }] = [present(), editor];
    await workspace.catchUp();
    await check();
    if (image.objects) return markObjects(workspace, image, marks, image.role);
    const boxes = marks.map(({ box }) => box);
    return markDefects(workspace, present(), boxes);
  };
  return ask(opened.name, content, editor && { text: "Save the boxes", run: save }, "wide");
}

function fail(error) {
  throw error;
}

/** An image of the normal class has no defects, but it may have kept boxes from another class. */
function editorFor(workspace, { objects, boxes = [], role, label }) {
  const { normal, task } = workspace.episode;
  if (objects) return new BoxEditor(workspace, "objects", objects);
  const takesBoxes = boxes.length > 0 || (normal ? label !== normal : task === "objects");
  const marks = boxes.map((box) => ({ box }));
  return role === "support" && takesBoxes ? new BoxEditor(workspace, normal ? "defects" : "instances", marks) : null;
}

function describe({ episode }, image, opened) {
  if (!image) return h("p.warning", "It is no longer among the examples.");
  const { role, label, suspect, significance, weight, boxes, objects } = image;
  if (objects)
    return h(
      "p",
      role === "holdout" ? "A frame of the holdout. " : "A frame that teaches. ",
      opened.suspect && ["One ", h("bdi", opened.label), " in it doesn't look like the rest of its class."],
    );
  const trust = `It is trusted ${percent(significance)}, and makes up ${percent(weight)} of the class. `;
  return h(
    "p",
    PLACES[role],
    ["support", "holdout"].includes(role) && [" ", h("strong", h("bdi", label))],
    ". ",
    suspect && "It doesn't look like the rest of its class. ",
    role === "support" && h("span.muted", trust),
    label === episode.normal && boxes?.length > 0 && "A normal image has no defects, so its boxes can be removed.",
  );
}

/** It fills in once the service has named the class that the image is most like. It is only a shortcut. */
function rivalButton(workspace, image, act) {
  const place = h("span");
  const offer = ({ images }) => {
    const rival = images.find(({ id }) => id === image.id)?.more_like;
    if (rival)
      place.append(button("", `Move to ${rival}`, () => act(() => move(workspace, [image], "support", rival))));
  };
  const query = { label: image?.label, order: "doubt", limit: 1000 };
  if (image) workspace.request("GET", ["support"], { query }).then(offer, () => {});
  return place;
}
