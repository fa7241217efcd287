// From what was handed over to images with a role and a label. The service's own rules for folders decide.

import { limits, request } from "./api.js";
import { IMAGE_SUFFIXES, LABEL_FILES } from "./constants.js";
import { choose } from "./dialog.js";
import { read } from "./files.js";
import { askClass } from "./naming.js";
import { baseName, count } from "./words.js";
import { unzip } from "./zip.js";

const MANIFEST = "fewsight-manifest.jsonl";
const byPath = new Intl.Collator(undefined, { numeric: true }).compare;

const isImage = ({ path }) => IMAGE_SUFFIXES.includes(path.slice(path.lastIndexOf(".")).toLowerCase());
const isZip = ({ path }) => /\.(zip|tm)$/i.test(path);
const isLabelFile = ({ path }) => LABEL_FILES.includes(baseName(path).toLowerCase());
const isManifest = ({ path }) => baseName(path) === MANIFEST;
const isVisible = ({ path }) => !path.split("/").some((name) => name.startsWith(".") && name !== ".");

/** A zip becomes a folder of its name. `exported` is the one that is an episode's export, if nothing else came. */
async function unpacked(given) {
  let [items, exported] = [(await given).filter(isVisible), null];
  const isOpened = (item, all) => isZip(item) && (!item.path.includes("/") || !all.some(isImage));
  for (let depth = 0; depth < 2; depth++) {
    const found = [];
    for (const item of items) {
      const members = isOpened(item, items) && (await unzip(item));
      if (members && items.length === 1 && !depth && members.some(isManifest)) exported = item;
      const folder = /\.tm$/i.test(item.path) ? "" : item.path.replace(/(-samples)?\.zip$/i, "/");
      found.push(members ? members.map((member) => ({ ...member, path: folder + member.path })) : item);
    }
    items = found.flat().filter(isVisible);
  }
  return { items: items.sort((one, other) => byPath(one.path, other.path)), exported };
}

async function dataUrl(item) {
  const blob = await read(item, await limits()).catch(({ message }) =>
    Promise.reject(new Error(`${item.path}: ${message}`)),
  );
  const reader = new FileReader();
  reader.readAsDataURL(blob);
  await new Promise((resolve) => (reader.onload = resolve));
  return blob.size ? reader.result : "";
}

/** A file handed over by itself is tried as an image whatever its name. */
async function laidOut(items, labelled) {
  const isTried = (item) => !item.path.includes("/") && !isImage(item) && !isLabelFile(item) && !isManifest(item);
  const listed = new Map(items.filter((item) => !isTried(item)).map((item) => [item.path.toWellFormed(), item]));
  const tried = items.filter(isTried).map((item) => ({ ...item, role: "pool" }));
  if (!items.length) throw new Error("There are no images in what you chose.");
  if (tried.length && ![...listed.values()].some(isImage)) return { images: tried, warnings: [] };
  const tables = [...listed].filter(([, item]) => isLabelFile(item) || isManifest(item));
  const texts = Object.fromEntries(await Promise.all(tables.map(async ([path, item]) => [path, await dataUrl(item)])));
  const json = { paths: [...listed.keys()], texts, labelled, strays_to_pool: true };
  const { images, warnings } = await request("POST", "layouts", { json });
  const placed = images.map(({ path, role, label }) => ({ ...listed.get(path), role, label: label ?? undefined }));
  // Files from two places may share a name.
  const twins = items.filter((item) => isImage(item) && listed.get(item.path.toWellFormed()) !== item);
  const places = new Map(placed.map((image) => [image.path, image]));
  const again = twins.filter(({ path }) => places.has(path)).map((item) => ({ ...places.get(item.path), ...item }));
  return { images: [...placed, ...again, ...tried], warnings };
}

/** For queries and the pool: every image, whatever its folder. */
export async function anyImages(given, role = "pool") {
  const { images, warnings } = await laidOut((await unpacked(given)).items, false);
  return { images: images.map((image) => ({ ...image, role })), warnings };
}

/**
 * For the examples or the holdout. Asks where the folders leave a doubt, and resolves to nothing if the user gives up.
 * `onto` is the class that they were dropped on. Without `labels` there is no episode yet, and an export stays whole.
 */
export async function labelledImages(given, { role = "support", labels, onto } = {}) {
  const { items, exported } = await unpacked(given);
  if (exported && !labels) return { exported };
  const { images, warnings } = await laidOut(items, true);
  const tops = new Set(items.map(({ path }) => path.slice(0, path.indexOf("/") + 1)));
  const name = tops.size === 1 ? [...[...tops][0].slice(0, -1)].slice(0, 100).join("").trim() : "";
  const found = [...new Set(images.map(({ label }) => label).filter(Boolean))];
  const all = (label) => ({
    images: images.map((image) => ({ ...image, role: label ? role : "pool", label })),
    warnings: warnings.filter(({ code }) => !["unlabelled_images", "single_class", "splits"].includes(code)),
    name,
  });
  const asFound = {
    images: images.map((image) => (role === "holdout" && image.label ? { ...image, role } : image)),
    warnings,
    name,
  };
  const classes = `${found.slice(0, 5).join(", ")}${found.length > 5 ? "…" : ""}`;

  if (onto !== undefined) {
    if (found.every((label) => label === onto)) return all(onto);
    const choices = [
      [asFound, "Keep the folders as classes"],
      [all(onto), `Put them all into ${onto}`],
    ];
    return choose(
      `Add ${count(images.length, "image")} to ${onto}?`,
      `They are in folders with other names: ${classes}`,
      choices,
    );
  }
  if (found.length > 1 || (found.length && labels)) return asFound;
  return askClass(
    `What ${images.length > 1 ? `do these ${count(images.length, "image")}` : `does ${images[0].path}`} show?`,
    {
      labels: labels ?? [],
      value: found[0] ?? "",
      text: "Add",
      run: all,
      others: role === "support" ? [["Several things: label them one by one", () => all()]] : [],
    },
  );
}
