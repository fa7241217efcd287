// A picture in its own proportions, and what is drawn over it: a heat map, and boxes.
// A box is [x0, y0, x1, y1], in fractions. Those of an episode with a `crop` are of the whole image, and its pictures
// are of that part.

import { h, styled } from "./dom.js";

export const WHOLE = [0, 0, 1, 1];

const sides = ([x0, y0, x1, y1]) => [x1 - x0, y1 - y0];
const percentage = (share) => `${100 * share}%`;
const inset = ([x0, y0, x1, y1]) => [y0, 1 - x1, 1 - y1, x0].map(percentage).join(" ");

/** A box of the whole image, in fractions of that part. */
export const within = (part, box) =>
  part ? box.map((at, edge) => (at - part[edge % 2]) / sides(part)[edge % 2]) : box;

/** The reverse. */
export const outOf = (part, box) => (part ? box.map((at, edge) => part[edge % 2] + at * sides(part)[edge % 2]) : box);

/** With a `box`, only that part of the picture is shown. */
export function paint(frame, src, box = WHOLE) {
  const [width, height] = sides(box);
  const onload = ({ target }) =>
    styled(frame, { "--ratio": (target.naturalWidth * width) / (target.naturalHeight * height) });
  const image = h("img", { alt: "", draggable: false, onload, src });
  const size = { width: percentage(1 / width), height: percentage(1 / height) };
  frame.append(h("span.sheet", styled(image, { inset: inset(within(box, WHOLE)), ...size })));
  return frame;
}

/** One pixel a patch, which the browser stretches smoothly. */
export function heatLayer(heatmap) {
  const size = { width: heatmap[0].length, height: heatmap.length };
  const canvas = h("canvas.heat", { ...size, role: "img", "aria-label": "Heat map" });
  const colours = heatmap.flat().flatMap((heat) => [255, 210 * (1 - heat), 0, 170 * heat ** 2]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(colours), canvas.width), 0, 0);
  return canvas;
}

/** The outlines of a prediction's regions, or of the objects of a prediction or a frame, in a picture of that `part`. */
export function outlines({ regions, objects }, part) {
  const object = ({ box, label, decision = label }) =>
    outline(decision === null ? "object.unsure" : "object", within(part, box), h("bdi", decision ?? "?"));
  return objects ? objects.map(object) : (regions ?? []).map(({ box }) => outline("region", within(part, box)));
}

export function overlay(frame, marks, part) {
  const heat = !marks.objects && marks.heatmap?.length ? [heatLayer(marks.heatmap)] : [];
  frame.querySelector(".sheet").append(...heat, ...outlines(marks, part));
  return frame;
}

export const placed = (element, box) => styled(element, { inset: inset(box) });

export const outline = (kind, box, ...content) => placed(h(`span.outline.${kind}`, content), box);
