// What the user is asked about the files that were handed over. The service's layout of them decides what is in doubt.

import { askClass, nameAfter } from "../episode/naming.js";
import { choose } from "../ui/dialog.js";
import { count, listed, moment } from "../ui/phrases.js";

const SOUNDS_NORMAL = /^(good|ok|okay|normal|pass|no[ _-]?defects?|defect[ _-]?free)$/i;
const WRITTEN_IN = {
  cp850: "Western Europe",
  cp437: "US",
  cp852: "Central Europe",
  cp866: "Russian",
  cp932: "Japanese",
  gbk: "Simplified Chinese",
  cp950: "Traditional Chinese",
  cp949: "Korean",
};

/**
 * Resolves to {role, label, options}, or to nothing if the user gives up. Without a `label`, the layout's classes stand.
 * `onto` is the class that the files were dropped on. Without a `workspace` there is no episode yet: it gets those
 * `options`, which follow from the `wishes` ({task, words}) that the user gave beforehand.
 */
export async function askPlace(layout, { role, workspace, onto, wishes = {} }) {
  if (layout.is_export && !workspace) return { role };
  const place = await askClasses(layout, { role, workspace, onto, task: wishes.task ?? workspace?.episode.task });
  if (!place || workspace) return place;
  const examples = place.role === "pool" ? [] : layout.images.filter((image) => image.role === "support");
  const labels = place.label ? [place.label] : labelsOf(examples);
  const normal = (!place.label && layout.normal) || (await askNormal(labels, wishes.task));
  const name = folderOf(layout.images) ?? nameAfter(labels) ?? `Photos of ${moment(Date.now())}`;
  const words = Boolean(wishes.words) && !normal && wishes.task !== "inspect";
  return normal === undefined ? null : { ...place, options: { name, normal, words } };
}

const labelsOf = (images) => [...new Set(images.map(({ label }) => label).filter(Boolean))];

/** Resolves to the normal class, to null for none, or to undefined if the user gives up. */
async function askNormal(labels, task) {
  const likely = labels.filter((label) => SOUNDS_NORMAL.test(label));
  if (!labels.length || !(task === "inspect" || (task === "classify" && likely.length))) return null;
  const choices = [...new Set([...likely, ...labels])].map((label) => [label, label]);
  const hint = "With a normal class, it looks closely for small defects, and also flags kinds that it was never shown.";
  return choose("Which class has no defects?", hint, [...choices, [null, "None: just tell the classes apart"]]);
}

function askClasses({ images }, { role, workspace, onto, task }) {
  const into = (label) => (images.every((image) => image.label === label) ? { role } : { role, label });
  const found = labelsOf(images);
  if (!images.length || images.some(({ objects }) => objects)) return { role };
  if (onto !== undefined) {
    if (found.every((label) => label === onto)) return { role, label: onto };
    const title = `Add ${count(images.length, "image")} to ${onto}?`;
    return choose(title, `They are in folders with other names: ${listed(found)}.`, [
      [{ role }, "Keep the folders as classes"],
      [{ role, label: onto }, `Put them all into ${onto}`],
    ]);
  }
  if (task === "objects" && found.length < 2) return { role: "pool" };
  if (found.length > 1 || (found.length && workspace)) return { role };
  const these = images.length > 1 ? `do these ${count(images.length, "image")}` : `does ${images[0].path}`;
  const others = role === "support" ? [["Several things: label them one by one", () => ({ role: "pool" })]] : [];
  return askClass(workspace, `What ${these} show?`, { value: found[0] ?? "", text: "Add", run: into, others });
}

/** Answers the problem `zip_encoding`, whose `readings` are one name of the zip in each encoding that could be its own. */
export async function askEncoding({ readings }, title) {
  const choices = Object.entries(readings).map(([name, text]) => [name, `${text} (${WRITTEN_IN[name] ?? name})`]);
  const hint = "The zip doesn't say how its names are written.";
  const chosen = await choose(`Which name in ${title} reads right?`, hint, choices);
  if (!chosen) throw new Error("The names in the zip can't be read. Unpack it, and drop the folder.");
  return chosen;
}

/** The name of the one folder that holds them all, if there is one. */
function folderOf(images) {
  const [top = "", other] = new Set(images.map(({ path }) => path.slice(0, path.indexOf("/") + 1)));
  return other === undefined ? nameAfter([top.slice(0, -1)]) : undefined;
}
