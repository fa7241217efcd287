// The changes to an episode's images. An image is {id, name, role, label}, as the user saw it.

import { form } from "../api/requests.js";
import { count } from "../ui/phrases.js";
import { STRANGER } from "./classes.js";
import { ROUTES } from "./workspace.js";
import { Conflict } from "./writer.js";

const PLACES = {
  support: "the examples",
  holdout: "the holdout",
  pool: "the unlabelled",
  reject: "none of the classes",
};

const named = (images) => (images.length > 1 ? count(images.length, "image") : images[0].name);

/** A pool image's label is only a guess. */
const placeOf = ({ role, label }) => ({ role, label: role === "pool" ? null : label });

/** A check that a class which has been renamed or removed doesn't come back under its old name. */
function keepsClasses(workspace, labels) {
  const existing = labels.filter((label) => workspace.labels.includes(label));
  return () => {
    const gone = existing.find((label) => !workspace.labels.includes(label));
    const heir = workspace.currentLabel(gone);
    if (gone) throw new Conflict(`${gone} has been ${heir === gone ? "removed" : `renamed to ${heir}`} meanwhile.`);
  };
}

async function moveAs(workspace, text, moves, labels, detail) {
  const check = keepsClasses(workspace, labels);
  await workspace.change(text, "PATCH", ["images"], { json: { images: moves }, check, detail });
  if (moves[0].role === "holdout") workspace.noteHeldOut(labels);
  workspace.tell("left", new Set(moves.map(({ id }) => id)));
}

/** Gives images a new role and, if there is one, a new label, in one change. */
export async function move(workspace, given, role, label, detail) {
  const images = given.filter((image) => image.role !== role || (label && image.label !== label));
  if (!images.length) return;
  const moves = images.map((image) => {
    const isStranger = role === "support" && (label ?? image.label) === STRANGER;
    return { id: image.id, role: isStranger ? "reject" : role, label, was: placeOf(image) };
  });
  const place = !label ? PLACES[role] : role === "holdout" ? `the holdout, as ${label}` : label;
  await moveAs(workspace, `Moved ${named(images)} to ${place}.`, moves, label ? [label] : [], detail);
}

/** Gives an image its `objects`, and so makes it a frame of that role. */
export function markObjects(workspace, image, objects, role, detail) {
  const text = `Marked ${count(objects.length, "object")} in ${image.name}.`;
  const labels = objects.map(({ label }) => label);
  return moveAs(workspace, text, [{ id: image.id, role, objects, was: placeOf(image) }], labels, detail);
}

export function markDefects(workspace, image, boxes) {
  const json = { images: [{ id: image.id, boxes, was: placeOf(image) }] };
  return workspace.change(`Marked ${image.name}.`, "PATCH", ["images"], { json });
}

export async function remove(workspace, { id, role, name }) {
  await workspace.change(`Removed ${name}.`, "DELETE", [ROUTES[role], id]);
  workspace.tell("left", new Set([id]));
}

/** Gives a function that adds the files ({name, blob}) and resolves to their ids. It is safe to call again. */
export function adding(workspace, files, role, label) {
  const body = form(files.map((file) => ({ ...file, label })));
  const check = keepsClasses(workspace, [label]);
  const text = `Added ${named(files)} to ${label ?? PLACES[role]}.`;
  return async () => (await workspace.change(text, "POST", [ROUTES[role]], { body, check })).added;
}

/** Resolves to a list of the new frame's id. */
export async function addFrame(workspace, { name, blob }, objects) {
  const data = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(blob);
  });
  const labels = objects.map(({ label }) => label);
  const options = { json: { images: [{ name, data, objects }] }, check: keepsClasses(workspace, labels) };
  return (await workspace.change(`Added the frame ${name}.`, "POST", ["support"], options)).added;
}
