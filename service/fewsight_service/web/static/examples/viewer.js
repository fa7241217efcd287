// One image, large: where its class was learned from, and what can be done with it.

import { BoxEditor } from "./boxes.js";
import { ask } from "../ui/dialog.js";
import { button, checkbox, h } from "../ui/dom.js";
import { askDestination } from "./selection.js";
import { Status } from "../ui/status.js";
import { percent } from "../ui/phrases.js";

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

export function viewImage(view, image) {
  const { workspace, thumbnails } = view;
  const { etag: seen, normal } = workspace.episode;
  const [frame, status, isExample] = [h("span.picture.large"), new Status(), image.role === "support"];
  const editor = isExample && normal && image.label !== normal && !workspace.episode.crop && new BoxEditor(image.boxes);
  status.attempt(async () => {
    await thumbnails.load(frame, image, false);
    if (editor) editor.attach(frame);
    if (isExample) await thumbnails.load(frame, image, true);
  });
  const content = (act) => {
    const likely = h("span");
    if (isExample && !image.box) {
      workspace.request("GET", ["support"], { query: { label: image.label, order: "doubt", limit: 1000 } }).then(
        ({ images }) => {
          const rival = images.find(({ id }) => id === image.id)?.more_like;
          if (rival)
            likely.append(button("", `Move to ${rival}`, () => act(() => workspace.move([image], "support", rival))));
        },
        () => {},
      ); // it is only a shortcut
    }
    const hasClass = isExample || (image.role === "holdout" && !image.objects);
    const facts = h(
      "p",
      image.objects ? "A frame that is held out" : PLACES[image.role],
      hasClass && [" ", h("strong", h("bdi", image.label))],
      ". ",
      image.suspect && "It doesn't look like the rest of its class. ",
      isExample &&
        h(
          "span.muted",
          `It is trusted ${percent(image.significance)}, and makes up ${percent(image.weight)} of the class.`,
        ),
    );
    const move = async () => (await askDestination(view, [image])) && act(() => {});
    const actions = [
      likely,
      !image.box && !image.objects && button("", "Move to…", move),
      button("danger", image.box ? "Remove the whole frame" : "Remove image", () => act(() => workspace.remove(image, seen))),
    ];
    return [
      frame,
      status.element,
      facts,
      h("div.actions", isExample && heatSwitch(frame, Boolean(normal)), actions),
      editor && editor.element,
    ];
  };
  const run = () => workspace.mark([{ ...image, boxes: editor.boxes }], seen);
  return ask(image.name, content, editor && { text: "Save the boxes", run }, "wide");
}
