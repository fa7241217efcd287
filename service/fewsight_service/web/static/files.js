// Files as people hand them over: dropped or chosen, loose, in folders or zipped. An item is {file, path}.

import { EXAMPLE_PATHS, IMAGE_SUFFIXES } from "./constants.js";
import { button, count, h } from "./dom.js";

/** A place to drop files and folders, with buttons that do the same. `receive` gets a promise of the items. */
export function dropZone(title, hint, receive) {
  const zone = h(
    "div.drop",
    h("div", h("strong", title), h("p", hint)),
    h(
      "div.actions",
      button("", "Choose files", () => choose(receive)),
      button("", "Choose a folder", () => choose(receive, { webkitdirectory: true })),
    ),
  );
  return acceptDrops(zone, receive);
}

export function acceptDrops(element, receive) {
  element.ondragover = () => element.classList.add("over");
  element.ondragleave = () => element.classList.remove("over");
  element.ondrop = (event) => {
    element.classList.remove("over");
    const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = dropped.map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? walk(entry) : [{ file, path: file.name }];
    });
    if (found.length) receive(Promise.all(found).then((items) => items.flat()));
  };
  return element;
}

let input; // held here because Safari may collect an input whose chooser is still open

export function choose(receive, properties = {}) {
  input = h("input", { type: "file", multiple: true, ...properties });
  const item = (file) => ({ file, path: file.webkitRelativePath || file.name });
  input.onchange = ({ target }) => receive([...target.files].map(item));
  input.click();
}

async function walk(entry) {
  if (isHidden(entry.name)) return [];
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const found = [];
  for (let page; (page = await new Promise(reader.readEntries.bind(reader))).length; ) {
    found.push(await Promise.all(page.map(walk)));
  }
  return found.flat(2);
}

/** The example's "support" or "queries". */
export function exampleItems(part) {
  const load = async (path) => {
    const picture = await (await fetch(`static/example/${path}`)).blob();
    return { file: new File([picture], path.split("/").at(-1)), path: path.slice(part.length + 1) };
  };
  return Promise.all(EXAMPLE_PATHS.filter((path) => path.startsWith(`${part}/`)).map(load));
}

const isHidden = (name) => name.startsWith(".") || name === "__MACOSX";
const isLoose = ({ path }) => !path.includes("/");
const suffix = ({ path }) => path.slice(path.lastIndexOf(".")).toLowerCase();

/** Tells images from zips. A file handed over by itself is tried whatever its name. */
export function sift(items) {
  const byPath = new Intl.Collator(undefined, { numeric: true }).compare;
  const shown = items.filter(({ path }) => !path.split("/").some(isHidden));
  shown.sort((one, other) => byPath(one.path, other.path));
  const kind = (item) => {
    if (isLoose(item)) return suffix(item) === ".zip" ? "zips" : "images";
    return IMAGE_SUFFIXES.includes(suffix(item)) ? "images" : "others";
  };
  const { images = [], zips = [], others = [] } = Object.groupBy(shown, kind);
  if (!images.length && !zips.length) throw new Error("There are no images in what you chose.");
  const named = others.slice(0, 5).map(({ path }) => path);
  const rest = others.length > named.length ? ` and ${count(others.length - named.length, "other")}` : "";
  const message = `Passed over, as not named like an image: ${named.join(", ")}${rest}.`;
  return { images, zips, others, warnings: others.length ? [{ message }] : [] };
}

/** Labels each image by its class folder, as the service does within a zip. Loose images get no label. */
export function labelByFolder(images) {
  const folders = images.map(({ path }) => path.split("/").slice(0, -1));
  const isWrapper = (depth) =>
    folders.every((folder) => folder.length > depth + 1 && folder[depth] === folders[0][depth]);
  let depth = 0;
  while (folders.length && isWrapper(depth)) depth++;
  return images.map((image, index) => ({ ...image, label: folders[index][depth] }));
}

/** Runs of at most `length` items, cut short where they would make a heavy request. */
export function* batches(items, length) {
  const MAX_BYTES = 32 * 2 ** 20;
  let [batch, bytes] = [[], 0];
  for (const item of items) {
    if (batch.length && (batch.length >= length || bytes + item.file.size > MAX_BYTES)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(item);
    bytes += item.file.size;
  }
  if (batch.length) yield batch;
}

/** With `labelled`, each field is named after its item's label. */
export function multipart(items, labelled = false) {
  const body = new FormData();
  for (const { file, label } of items) body.append(labelled ? label : "image", file, file.name);
  return body;
}
