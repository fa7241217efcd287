// Error against the share answered, and the promise that one picks on it.

import { card, fill, h, refill, select, svg } from "../ui/dom.js";
import { percent } from "../ui/phrases.js";
import { chart, roundUp } from "../ui/plot.js";
import { Status } from "../ui/status.js";

const RATES = [0.005, 0.01, 0.02, 0.05, 0.1, 0.2];
export const exactly = (rate) => `${Number((100 * rate).toFixed(1))}%`;

export const promiseChooser = (rate, pick) =>
  select("Promise", [[null, "none"], ...RATES.map((each) => [each, `at most ${exactly(each)} wrong`])], rate, pick);

export function promisePicker(workspace, { thresholds }) {
  const [plot, picker, outcome, status] = [h("div"), h("div"), h("p", { role: "status" }), new Status()];
  const points = thresholds.toSorted((one, other) => one.accepted - other.accepted);

  function drawPlot(rate, accepted) {
    const most = Math.min(1, roundUp(Math.max(0.1, rate ?? 0, ...points.map(({ error }) => error))));
    const axes = {
      title: "Error against the share answered",
      xTitle: "Share of images answered, the surest first",
      yTitle: "Wrong among those answered",
      xTicks: [0, 0.25, 0.5, 0.75, 1].map((share) => [share, percent(share)]),
      yTicks: [0, most / 2, most].map((share) => [share, exactly(share)]),
      most,
    };
    const element = chart(axes, (x, y) => [
      svg("polyline", {
        class: "line",
        points: points.map(({ accepted: share, error }) => `${x(share)},${y(error)}`).join(" "),
      }),
      points.map(({ accepted: share, error }) =>
        svg(
          "circle",
          { cx: x(share), cy: y(error), r: 3 },
          svg("title", {}, `${percent(share)} answered, ${exactly(error)} wrong`),
        ),
      ),
      accepted > 0 &&
        svg("rect", { class: "covered", x: x(0), y: y(rate), width: x(accepted) - x(0), height: y(0) - y(rate) }),
      rate && svg("path", { class: "level", d: `M${x(0)} ${y(rate)}H${x(1)}` }),
      RATES.filter((each) => each <= most).map((each, place, all) => {
        const [low, high] = [
          place ? (all[place - 1] + each) / 2 : 0,
          place + 1 < all.length ? (all[place + 1] + each) / 2 : most,
        ];
        const band = svg(
          "rect",
          { class: "band", x: x(0), y: y(high), width: x(1) - x(0), height: y(low) - y(high) },
          svg("title", {}, `Promise at most ${exactly(each)}`),
        );
        return Object.assign(band, { onclick: () => pick(each) });
      }),
    ]);
    fill(plot, element);
  }

  function pick(rate) {
    workspace.memory.note({ maxError: rate });
    refill(picker, () => promiseChooser(rate, pick));
    drawPlot(rate);
    fill(outcome);
    if (!rate) return;
    status.attempt(async () => {
      const { accepted, warnings } = await workspace.request("GET", ["evaluation"], { query: { max_error: rate } });
      if (rate !== workspace.memory.notes.maxError) return;
      drawPlot(rate, accepted);
      fill(
        outcome,
        !accepted
          ? whyNot(warnings[0])
          : `About ${percent(accepted)} of images are answered, and the rest left to a person. With 90% confidence, at most ${exactly(rate)} of those answers are wrong. Classify and Ship now use this promise. A tag makes it from the holdout that the tag was set with.`,
      );
    });
  }

  pick(workspace.memory.notes.maxError ?? null);
  const hint =
    "Leaving the least sure images to a person makes the other answers safer. Press the plot at the error that you can bear.";
  return card("Promise an error rate", hint, plot, picker, outcome, status.element);
}

function whyNot({ code, message }) {
  if (code === "error_too_high")
    return "That can't be promised: even the surer answers are wrong more often. Add or correct examples.";
  if (code === "holdout_unknown")
    return "That can't be promised: most of the holdout is unlike the examples. Add examples that were taken as it was.";
  return `That can't be promised yet. ${message.slice(message.indexOf("The holdout"))}`;
}
