// The two dialogs that give an image a class: moving a support image, and correcting an answer.

import { request } from "./api.js";
import { ask, field } from "./dialog.js";
import { button, fill, h, percent } from "./dom.js";
import { multipart } from "./files.js";

const SUGGESTIONS = 4;

export function editSupportImage(view, image, label) {
  const path = view.path("support", image.id);
  const move = (to) => view.change("PATCH", path, { json: { label: to } });
  const [chooser, input] = field("Move to any class, or a new one", { suggestions: view.labels });
  const content = (act) => {
    const likely = h("div.actions.likely");
    resembledClasses(view, image).then((labels) => {
      const others = labels.filter((other) => other !== label).slice(0, SUGGESTIONS - 1);
      fill(likely, others.map((other) => button("", `Move to ${other}`, () => act(() => move(other)))));
    });
    const facts = h(
      "div",
      h("p", "In ", h("strong", h("bdi", label)), " ", image.suspect && h("span.badge.warn", "Suspect")),
      image.suspect && h("p", "It doesn't look like the rest of its class."),
      h("p.muted", `Significance ${image.significance.toFixed(2)}, on a scale from 0 to 1.`),
      h("p.muted", `It makes up ${percent(image.weight)} of the class.`),
      button("danger", "Remove image", () => act(() => view.change("DELETE", path))),
    );
    input.autofocus = true;
    return [h("div.subject", view.thumbnails.show(image), facts), likely, chooser];
  };
  ask(image.name, content, { text: "Move", run: () => move(input.value) });
}

/** Best first. They are only shortcuts, so the dialog does without them if the service is busy. */
async function resembledClasses(view, { id }) {
  try {
    const body = await view.thumbnails.fetch(id);
    const { predictions } = await request("POST", view.path("classify"), { body, query: { top_k: SUGGESTIONS } });
    return predictions[0].scores.map(({ label }) => label);
  } catch {
    return [];
  }
}

/** `onAdded(label)` is called once the query is in the support. */
export function correctAnswer(view, { file, path, prediction }, preview, onAdded) {
  async function add(label) {
    await view.change("POST", view.path("support"), { body: multipart([{ file }]), query: { label } });
    onAdded(label.trim());
  }
  const [chooser, input] = field("Or any class, or a new one", { suggestions: view.labels });
  const content = (act) => {
    const choice = ({ label }) => button("", label, () => act(() => add(label)));
    const hint = h("p", "The image joins the support of the class you choose, and counts from the next answer on.");
    const likely = prediction.scores.filter(({ label }) => view.labels.includes(label)).slice(0, SUGGESTIONS);
    return [h("div.subject", preview, hint), h("div.actions.likely", likely.map(choice)), chooser];
  };
  ask(`What does ${path} show?`, content, { text: "Add to support", run: () => add(input.value) });
}
