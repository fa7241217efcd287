// The leave-one-out report: how often a support image is classified rightly by the others.

import { button, count, h, percent } from "./dom.js";

const SHOWN = 3;

/** `focus(labels)` narrows the support to those classes. */
export function reportSummary({ accuracy, confusions }, focus) {
  if (accuracy === null) return h("p.muted", "Once a class has two images, the classifier can check itself.");
  const row = ({ label, predicted, count: times }) => {
    const text = [h("bdi", label), " taken for ", h("bdi", predicted)];
    return h("li", button("link", text, () => focus([label, predicted])), " ", h("span.muted", `· ${count(times, "image")}`));
  };
  const rows = confusions.toSorted((one, other) => other.count - one.count).slice(0, 50).map(row);
  const more = rows.length > SHOWN && h("details", h("summary", "More"), h("ul", rows.slice(SHOWN)));
  return [
    h(
      "div.accuracy",
      h("strong", percent(accuracy)),
      h("div", h("h3", "Leave-one-out accuracy"), h("p.muted", "Each image, by the others")),
    ),
    h(
      "div",
      h("h3", "Most confused"),
      rows.length ? [h("ul", rows.slice(0, SHOWN)), more] : h("p.muted", "No class was taken for another"),
    ),
  ];
}
