// A picture in its own proportions, and what is drawn over it: a heat map, and boxes.

import { h, styled } from "./dom.js";

export function paint(frame, src) {
  const onload = ({ target }) => styled(frame, { "--ratio": target.naturalWidth / target.naturalHeight });
  frame.append(h("span.sheet", h("img", { alt: "", draggable: false, onload, src })));
  return frame;
}

/** One pixel a patch, which the browser stretches smoothly. */
export function overlay(frame, { heatmap, regions, objects }) {
  if (objects) frame.querySelector(".sheet").append(...objects.map(({ box }) => outline("region", box)));
  if (objects || !heatmap?.length) return frame;
  const canvas = h("canvas.heat", {
    width: heatmap[0].length,
    height: heatmap.length,
    role: "img",
    "aria-label": "Heat map",
  });
  const colours = heatmap.flat().flatMap((heat) => [255, 210 * (1 - heat), 0, 170 * heat ** 2]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(colours), canvas.width), 0, 0);
  frame.querySelector(".sheet").append(canvas, ...regions.map(({ box }) => outline("region", box)));
  return frame;
}

export function outline(kind, [x0, y0, x1, y1]) {
  return styled(h(`span.outline.${kind}`), {
    inset: [y0, 1 - x1, 1 - y1, x0].map((share) => `${100 * share}%`).join(" "),
  });
}

/** Boxes are in fractions of the original, of which a picture holds only the episode's `crop`. */
export function inPicture([x0, y0, x1, y1], crop) {
  const [left, top, right, bottom] = crop ?? [0, 0, 1, 1];
  const [width, height] = [right - left, bottom - top];
  return [(x0 - left) / width, (y0 - top) / height, (x1 - left) / width, (y1 - top) / height];
}
