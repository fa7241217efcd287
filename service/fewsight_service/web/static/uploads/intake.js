// What the user is asked about the files that were handed over. The service's layout of them decides what is in doubt.

import { choose } from "../ui/dialog.js";
import { askClass } from "../episode/naming.js";
import { count } from "../ui/phrases.js";

const MAX_NAME_LENGTH = 100;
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
 * Resolves to {role, label, name}, or to nothing if the user gives up. Without a `label`, the layout's classes stand.
 * `onto` is the class that the files were dropped on. Without `labels` there is no episode yet, and it gets that `name`.
 */
export async function askPlace({ images, is_export: isExport }, { role, labels, onto }) {
  if (isExport && !labels) return { role };
  const asFound = { role, name: folderOf(images) };
  if (images.some(({ objects }) => objects)) return asFound; // frames, whose labels are those of their objects
  const into = (label) => (images.every((image) => image.label === label) ? asFound : { ...asFound, label });
  const found = [...new Set(images.map(({ label }) => label).filter(Boolean))];

  if (onto !== undefined) {
    if (found.every((label) => label === onto)) return into(onto);
    const classes = `${found.slice(0, 5).join(", ")}${found.length > 5 ? "…" : ""}`;
    return choose(
      `Add ${count(images.length, "image")} to ${onto}?`,
      `They are in folders with other names: ${classes}`,
      [
        [asFound, "Keep the folders as classes"],
        [into(onto), `Put them all into ${onto}`],
      ],
    );
  }
  if (found.length > 1 || (found.length && labels) || !images.length) return asFound;
  const toThePool = ["Several things: label them one by one", () => ({ ...asFound, role: "pool" })];
  return askClass(
    `What ${images.length > 1 ? `do these ${count(images.length, "image")}` : `does ${images[0].path}`} show?`,
    {
      labels: labels ?? [],
      value: found[0] ?? "",
      text: "Add",
      run: into,
      others: role === "support" ? [toThePool] : [],
    },
  );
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
  return (other === undefined && [...top.slice(0, -1)].slice(0, MAX_NAME_LENGTH).join("").trim()) || undefined;
}
