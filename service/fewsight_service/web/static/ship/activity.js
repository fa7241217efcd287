// Queries by day, with the unknown ones set apart, and whether they have drifted.

import { h, svg } from "../ui/dom.js";
import { count, percent } from "../ui/phrases.js";
import { chart, roundUp } from "../ui/plot.js";

const DAYS = 30;
const DAY = 24 * 3600 * 1000;

export function drawActivity({ days, drift }) {
  if (!days.length) return h("p.muted", "No queries yet.");
  const today = Math.max(Math.floor(Date.now() / DAY) * DAY, Date.parse(days[0].date));
  const place = (time) => 1 - ((today - time) / DAY + 0.5) / DAYS;
  const name = (time) => new Date(time).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
  const most = roundUp(Math.max(2, ...days.map(({ queries }) => queries)));
  const axes = {
    title: "Queries by day",
    xTitle: "Day, in UTC. Amber is the unknown ones.",
    yTitle: "Queries",
    xTicks: [28, 21, 14, 7, 0].map((ago) => [place(today - ago * DAY), name(today - ago * DAY)]),
    yTicks: [0, most / 2, most].map((value) => [value, value.toLocaleString("en", { notation: "compact" })]),
    most,
  };
  const plot = chart(axes, (x, y) =>
    days.map(({ date, queries, unknown_share: unknown, mean_confidence: confidence }) => {
      const column = (kind, value) =>
        svg("rect", {
          class: kind,
          x: x(place(Date.parse(date))) - 6,
          width: 12,
          y: y(value),
          height: y(0) - y(value),
        });
      const about = `${name(date)}: ${count(queries, "query", "queries")}, ${percent(unknown)} unknown, ${percent(confidence)} sure on average`;
      return svg(
        "g",
        { role: "img" },
        svg("title", {}, about),
        column("queries", queries),
        column("unknown", queries * unknown),
      );
    }),
  );
  const drifted =
    "Recent queries look unlike the earlier ones. The camera, the light or the product may have changed: label some new images, and check again.";
  return [drift ? h("p.warning", { role: "alert" }, drifted) : h("p", "No drift has been seen."), plot];
}
