// A small chart's axes, in SVG.

import { svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [520, 240, 52, 20, 26, 44];

/** `draw(x, y)` gets the scales from 0…1 and 0…`most` to pixels. Ticks are [value, text]. */
export function chart({ title, xTitle, yTitle, xTicks, yTicks, most }, draw) {
  const x = (share) => LEFT + share * (WIDTH - LEFT - RIGHT);
  const y = (value) => HEIGHT - BOTTOM - (value / most) * (HEIGHT - BOTTOM - TOP);
  const text = (content, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, content);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": title },
    yTicks.map(([value, shown]) => [
      svg("path", { class: "grid", d: `M${x(0)} ${y(value)}H${x(1)}` }),
      text(shown, LEFT - 6, y(value) + 4, "end"),
    ]),
    xTicks.map(([value, shown]) => text(shown, x(value), y(0) + 17, "middle")),
    text(xTitle, x(0.5), HEIGHT - 6, "middle"),
    text(yTitle, 0, 12, "start"),
    draw(x, y),
  );
}

/** The least of 2, 4, 10, 20, 40… (or of their tenths and hundredths) that is at least `value`, so that its half is round. */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 10].map((factor) => factor * power).find((top) => top >= value);
}
