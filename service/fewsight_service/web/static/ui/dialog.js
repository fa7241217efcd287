// Modal questions. A dialog stays open while its action runs, and shows the action's error.

import { button, h, refocus } from "./dom.js";
import { Status } from "./status.js";

/**
 * `content(act)` builds the body, where `act(work)` runs some work and then closes the dialog.
 * Resolves to what that work or `action.run` returned, or to undefined if the dialog was dismissed.
 */
export function ask(title, content, action, style = "narrow") {
  const [status, opener] = [new Status(), document.activeElement];
  let outcome, running;
  const act = (work) => {
    if (fields.disabled) return;
    const pressed = document.activeElement;
    fields.disabled = true; // a request that has been sent can't be called back, so nothing offers to
    running = status.attempt(async () => {
      status.progress("Working…");
      outcome = await work();
      dialog.close();
    });
    running.then(() => {
      fields.disabled = false;
      if (dialog.open) refocus(dialog.querySelector("input") ?? pressed, dialog);
    });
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
  const fields = h("fieldset", h("h2", title), content(act), status.element, footer);
  const dialog = h(`dialog.${style}`, { "aria-label": title }, h("form", { onsubmit, noValidate: true }, fields));
  const holdEscape = (event) => event.key === "Escape" && fields.disabled && event.preventDefault();
  addEventListener("keydown", holdEscape);
  dialog.oncancel = (event) => void (fields.disabled && event.preventDefault());
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input[autofocus]")?.select();
  return new Promise((resolve) => {
    dialog.onclose = async () => {
      removeEventListener("keydown", holdEscape);
      dialog.remove();
      if (!document.querySelector("dialog")) refocus(opener, document.querySelector("main"));
      await running;
      resolve(outcome);
    };
  });
}

export const closeDialogs = () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close());

/** A labelled text field, as [its element, its input]. */
export function field(label, properties) {
  const input = h("input", { autocomplete: "off", autofocus: true, ...properties });
  return [h("label.field", label, input), input];
}

/** What the browser offers while the user types into that input. */
export function suggestionList(input, values) {
  input.setAttribute("list", "suggestions");
  const options = values.map((value) => h("option", { value }));
  return h("datalist", { id: "suggestions" }, options);
}

/** Asks for one line of text, and hands it to `run`. */
export function askText(title, { hint, label, text, run = (value) => value, ...properties }) {
  const [element, input] = field(label, properties);
  return ask(title, () => [hint && h("p", hint), element], { text, run: () => run(input.value.trim()) });
}

/** Resolves to the value of the [value, text] that was pressed. */
export function choose(title, hint, choices) {
  const choice = (act, [value, text]) => button("", text, () => act(() => value));
  return ask(title, (act) => [
    h("p", hint),
    h(
      "div.choices",
      choices.map((each) => choice(act, each)),
    ),
  ]);
}

export function confirm(title, consequence, text, run) {
  return ask(title, () => h("div", consequence), { text, run, danger: true });
}
