// Modal questions. A dialog stays open while its action runs, and shows the action's error.

import { button, h } from "./dom.js";
import { Status } from "./status.js";

/**
 * `content(act)` builds the body, where `act(work)` runs some work and then closes the dialog.
 * Resolves to what that work or `action.run` returned, or to undefined if the dialog was dismissed.
 */
export function ask(title, content, action) {
  const status = new Status();
  let outcome, running;
  const act = (work) => {
    if (dialog.ariaBusy) return;
    dialog.ariaBusy = "true";
    running = status.attempt(async () => {
      outcome = await work();
      dialog.close();
    });
    running.then(() => (dialog.ariaBusy = null));
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (action) act(action.run);
  };
  const footer = h(
    "div.actions",
    button("", action ? "Cancel" : "Close", () => dialog.close()),
    action && h(action.danger ? "button.danger" : "button.primary", action.text),
  );
  const form = h("form", { onsubmit }, h("h2", title), content(act), status.element, footer);
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.select();
  return new Promise((resolve) => {
    dialog.onclose = async () => {
      dialog.remove();
      await running; // Escape doesn't call back a request that has been sent
      resolve(outcome);
    };
  });
}

/** A labelled text field, as [its element, its input]. */
export function field(label, { suggestions = [], ...properties } = {}) {
  const input = h("input", { required: true, autocomplete: "off", ...properties });
  const options = h("datalist", { id: "suggestions" }, suggestions.map((value) => h("option", { value })));
  if (suggestions.length) input.setAttribute("list", options.id);
  return [h("div", h("label.field", label, input), suggestions.length > 0 && options), input];
}

/** Asks for one line of text, and hands it to `run`. */
export function askText(title, { hint, label, text, run = (value) => value, ...properties }) {
  const [element, input] = field(label, properties);
  return ask(title, () => [hint && h("p", hint), element], { text, run: () => run(input.value.trim()) });
}

export function confirm(title, consequence, text, run) {
  return ask(title, () => h("p", consequence), { text, run, danger: true });
}
