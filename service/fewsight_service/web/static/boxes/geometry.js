// Boxes as the editor handles them: [x0, y0, x1, y1], in fractions of the picture.

const SMALLEST = 0.01;

export const clamp = (share) => Math.round(1000 * Math.min(1, Math.max(0, share))) / 1000;

export const ordered = ([x0, y0, x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];

export const hasArea = ([x0, y0, x1, y1]) => Math.abs(x1 - x0) >= SMALLEST && Math.abs(y1 - y0) >= SMALLEST;

export const area = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);

export const holds = ([x0, y0, x1, y1], [x, y]) => x0 <= x && x <= x1 && y0 <= y && y <= y1;

/** It keeps its size, and stays within the picture. */
export function shifted(box, step) {
  const possible = step.map((by, axis) => Math.min(1 - box[axis + 2], Math.max(-box[axis], by)));
  return box.map((at, edge) => clamp(at + possible[edge % 2]));
}

/** Moves its lower right corner. */
export function stretched([x0, y0, x1, y1], [right, down]) {
  return [x0, y0, clamp(Math.max(x0 + 2 * SMALLEST, x1 + right)), clamp(Math.max(y0 + 2 * SMALLEST, y1 + down))];
}
