// What follows from an episode's classes.

/** The holdout's label for what is none of the classes. The service scores it as right when it comes out unknown. */
export const STRANGER = "(none of the classes)";

/**
 * Each image as {id, name, role, label, boxes, ...}, and each frame with its `objects` in place of a label, by id.
 * Among objects, an image of a class is listed once for each of its boxes.
 */
export function supportOf({ classes, frames }) {
  const entries = classes.flatMap(({ label, support }) => support.map((entry) => ({ ...entry, label })));
  const joined = (parts) => ({ ...parts[0], box: null, boxes: parts.flatMap(({ boxes }) => boxes) });
  const images = [...Map.groupBy(entries, ({ id }) => id).values()].map(joined);
  return new Map([...images, ...frames].map((image) => [image.id, { ...image, role: "support" }]));
}

/** For each class that has gone, the one that now has all of its examples or, if it had none, its place. */
export function renamesBetween(before, after) {
  const keyOf = ({ id, box }) => `${id}/${box}`;
  const owners = new Map(after.classes.flatMap(({ label, support }) => support.map((each) => [keyOf(each), label])));
  const [had, has] = [before, after].map(({ classes }) => new Set(classes.map(({ label }) => label)));
  const renames = new Map();
  before.classes.forEach(({ label, support }, place) => {
    if (has.has(label)) return;
    const heirs = new Set(support.map((each) => owners.get(keyOf(each))).filter(Boolean));
    const inItsPlace = had.size === has.size && after.classes[place].label;
    if (heirs.size === 1) renames.set(label, [...heirs][0]);
    else if (!support.length && inItsPlace && !had.has(inItsPlace)) renames.set(label, inItsPlace);
  });
  return renames;
}

const KEYED = 9;

/** The label for each digit key, with gaps. A class keeps its key through renames, reloads and others' removal. */
export function keyedLabels(workspace, labels) {
  const before = workspace.memory.notes.keyed ?? [];
  const keyed = before.map((label) => {
    const heir = labels.includes(label) ? label : workspace.currentLabel(label);
    return before.includes(heir) ? label : heir;
  });
  for (const label of labels.filter((each) => !keyed.includes(each))) {
    const free = keyed.findIndex((each) => !labels.includes(each));
    if (free >= 0) keyed[free] = label;
    else if (keyed.length < KEYED) keyed.push(label);
  }
  if (keyed.some((label, place) => label !== before[place])) workspace.memory.note({ keyed });
  return keyed.map((label) => (labels.includes(label) ? label : null));
}
