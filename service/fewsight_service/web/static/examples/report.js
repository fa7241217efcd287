// How often an example is classified rightly by the others.

import { button, h } from "../ui/dom.js";
import { count, percent } from "../ui/phrases.js";

const SHOWN = 3;

export const figure = (value, title, note) =>
  h("div.figure", h("strong", value), h("div", h("h3", title), h("p.muted", note)));

/** `focus(labels)` narrows the examples to those classes. */
export function reportSummary({ accuracy, confusions }, focus) {
  if (accuracy === null) return h("p.muted", "Once a class has two images, it can check itself.");
  const row = ({ label, predicted, count: times }) => {
    const text = [h("bdi", label), " taken for ", h("bdi", predicted)];
    const link = button("link", text, () => focus([label, predicted]), { "data-key": `${label}\n${predicted}` });
    return h("li", link, " ", h("span.muted", `· ${count(times, "image")}`));
  };
  const rows = confusions
    .toSorted((one, other) => other.count - one.count)
    .slice(0, 50)
    .map(row);
  const more = rows.length > SHOWN && h("details", h("summary", "More"), h("ul", rows.slice(SHOWN)));
  return [
    figure(percent(accuracy), "Examples that agree", "Each one, as judged by the others"),
    h(
      "div",
      h("h3", "Most confused"),
      rows.length ? [h("ul", rows.slice(0, SHOWN)), more] : h("p.muted", "No class was taken for another"),
    ),
  ];
}
