// Files as people hand them over: dropped or chosen, loose or in folders. An item is {path, size, modified, open()}.

import { button, h } from "../ui/dom.js";

const FORM_BYTES = 512; // what a form adds to its one file

/** A place to drop files and folders, with buttons that do the same. `receive` gets a promise of the items. */
export function dropZone(title, hint, receive) {
  const chooser = (text, properties) =>
    button("", text, () => chooseFiles(receive, properties), { "data-key": `${title}/${text}` });
  const actions = h("div.actions", chooser("Choose files"), chooser("Choose a folder", { webkitdirectory: true }));
  return acceptDrops(h("div.drop", h("div", h("strong", title), h("p", hint)), actions), receive);
}

export function acceptDrops(element, receive) {
  element.ondragover = () => element.classList.add("over");
  element.ondragleave = () => element.classList.remove("over");
  element.ondrop = (event) => {
    element.classList.remove("over");
    const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = dropped.map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? walk(entry) : [itemOf(file)];
    });
    if (found.length) receive(Promise.all(found).then((items) => items.flat()));
  };
  return element;
}

let input; // held here because Safari may collect an input whose chooser is still open

export function chooseFiles(receive, properties = {}) {
  input = h("input", { type: "file", multiple: true, ...properties });
  input.onchange = ({ target }) => receive([...target.files].map((file) => itemOf(file)));
  input.click();
}

export const itemOf = (file, path = file.webkitRelativePath || file.name) => ({
  path: path.toWellFormed(),
  size: file.size,
  modified: file.lastModified,
  open: async () => file,
});

async function walk(entry) {
  const path = entry.fullPath.slice(1);
  if (entry.isFile) {
    const file = new Promise(entry.file.bind(entry));
    return file.then(
      (found) => [itemOf(found, path)],
      () => [{ path: path.toWellFormed(), size: 0, open: () => file }],
    );
  }
  const reader = entry.createReader();
  const found = [];
  for (let page; (page = await new Promise(reader.readEntries.bind(reader))).length;) {
    found.push(await Promise.all(page.map(walk)));
  }
  return found.flat(2);
}

/** Runs `use` on the opened file. A browser gives no cause when it can't send one, so it is read beforehand. */
async function reading(item, use) {
  try {
    return await use(await item.open());
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
    throw new Error("The file was moved, changed or deleted after it was chosen. Choose it again.");
  }
}

/** An image's bytes, in memory. */
export async function read(item, { max_image_bytes: most }) {
  if (item.size > most) throw new Error(`The file is larger than the limit of ${most.toLocaleString("en")} bytes.`);
  const bytes = new Uint8Array(await reading(item, (file) => file.arrayBuffer()));
  if (bytes[0] === 0x50 && bytes[1] === 0x4b)
    throw new Error("This is no image. If it is a zip, end its name with .zip.");
  return new Blob([bytes]);
}

/** A zip, or another file that may be too large for memory, once it has proved readable. */
export async function readZip(item, { max_request_bytes: most }) {
  if (item.size > most - FORM_BYTES)
    throw new Error(`It is over the limit of ${most.toLocaleString("en")} bytes. Unpack it, and drop the folder.`);
  return reading(item, async (file) => (await file.slice(0, 1).arrayBuffer(), file));
}

const collate = new Intl.Collator("en", { numeric: true }).compare;

/** As a file manager lists them. No two paths tie, so the order in which they came doesn't matter. */
export const byPath = ({ path: one }, { path: other }) => collate(one, other) || (one > other) - (one < other);

export const sizeOf = (items) => items.reduce((sum, { size }) => sum + size, 0);

/** Takes from the list's start what goes into one request. */
export function nextPart(items, length, { max_request_bytes: most }) {
  let room = Math.min(32 * 2 ** 20, most / 2);
  const tooMany = items.slice(0, length).findIndex(({ size }) => (room -= size) < 0);
  return items.slice(0, tooMany < 0 ? length : Math.max(1, tooMany));
}
