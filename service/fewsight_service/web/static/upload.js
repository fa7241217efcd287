// Sends support images. They go in batches, so that progress is real and one bad file costs only itself.

import { episodePath, request } from "./api.js";
import { askText } from "./dialog.js";
import { count } from "./dom.js";
import { batches, labelByFolder, multipart, sift } from "./files.js";

const ENCODINGS = ["cp850", "cp437", "cp852", "cp866", "cp932", "gbk", "cp950", "cp949"];

/**
 * Adds the items to `episode`, or makes a new one. With `label`, they all join that class.
 * Resolves to {episode, warnings, error}: after an error, the episode holds what had been sent by then.
 */
export async function upload(items, status, { episode, label, name } = {}) {
  const warnings = new Map();
  const warn = (notices) => notices.forEach((notice) => warnings.set(`${notice.name}/${notice.message}`, notice));

  async function send(body, query, onProgress) {
    const path = episode ? episodePath(episode.id, "support") : "episodes";
    const unnamed = !episode && body instanceof File; // a zip may be an export, whose own name wins over ours
    query = { ...query, name: episode || unnamed ? null : name };
    episode = await request("POST", path, { body, onProgress, query });
    warn(episode.warnings);
    if (unnamed && name && !episode.name) episode = await request("PATCH", episodePath(episode.id), { json: { name } });
  }

  async function sendReadable(batch, sharedLabel) {
    try {
      await send(multipart(batch, !sharedLabel), { label: sharedLabel });
    } catch (error) {
      const unreadable = error.errors?.filter(({ index }) => batch[index]);
      if (!unreadable?.length) throw error;
      warn(unreadable.map(({ index, message }) => ({ message: `${batch[index].path} was left out. ${message}` })));
      const rest = batch.filter((_, place) => !unreadable.some(({ index }) => index === place));
      if (rest.length) await sendReadable(rest, sharedLabel);
    }
  }

  const askBeforeLeaving = (event) => event.preventDefault();
  addEventListener("beforeunload", askBeforeLeaving);
  try {
    status.progress("Looking for images…");
    const found = sift(await items);
    name ??= suggestName(found);
    warn(found.warnings);
    const images = label ? found.images.map((image) => ({ ...image, label })) : await labelAll(found, episode, warn);
    if (!images) return { episode };
    let sent = 0;
    // In a field's name, % and \ can be taken for escapes; such a label travels in the query instead.
    const groups = Map.groupBy(images, (image) => (/[%\\]/.test(image.label) ? image.label : null));
    for (const [sharedLabel, group] of groups) {
      for (const batch of batches(group, Math.max(12, images.length / 25))) {
        status.progress(`Learning from ${count(images.length, "image")}: ${sent} done`, sent / images.length);
        await sendReadable(batch, sharedLabel);
        sent += batch.length;
      }
    }
    for (const { file } of found.zips) {
      const onProgress = (share) =>
        share < 1 ? status.progress(`Sending ${file.name}`, share) : status.progress(`Learning from ${file.name}…`);
      await withZipEncoding(file, (query) => send(file, { ...query, label }, onProgress));
    }
    if (!episode) throw new Error("None of the files is a readable image.");
    return { episode, warnings: [...warnings.values()] };
  } catch (error) {
    return { episode, warnings: [...warnings.values()], error };
  } finally {
    removeEventListener("beforeunload", askBeforeLeaving);
  }
}

/** Calls `send(query)`, and again with an encoding if the zip's names turn out to need one. */
export async function withZipEncoding(file, send, encoding) {
  try {
    return await send({ zip_encoding: encoding });
  } catch (error) {
    if (error.code !== "zip_encoding") throw error;
    const chosen = await askText(`How are the names in ${file.name} written?`, {
      hint: `They are not ${encoding ?? "UTF-8"}. Windows writes cp850 in Western Europe, cp437 in the US, cp866 for
        Russian, cp932 for Japanese and gbk for Chinese.`,
      label: "Encoding",
      text: "Continue",
      suggestions: ENCODINGS,
    });
    if (!chosen) throw error;
    return withZipEncoding(file, send, chosen);
  }
}

/** Resolves to undefined if the user won't name a class for the images that are in no folder. */
async function labelAll(found, episode, warn) {
  if (found.others.some(({ file }) => file.name === "fewsight-manifest.jsonl")) {
    warn([{ message: "The folders' names became the labels. Drop an export's zip to get its exact labels." }]);
  }
  const images = labelByFolder(found.images);
  const loose = images.filter(({ label }) => !label);
  const folders = new Set(images.map(({ path }) => path.slice(0, path.lastIndexOf("/"))));
  if (!loose.length && folders.size > 1 && images.every(({ label }) => label === images[0].label)) {
    warn([{ message: `${images[0].label} holds images itself, so it became one class with its sub-folders.` }]);
  }
  if (!loose.length) return images;
  const label = await askText(`Name the class of ${loose.length > 1 ? count(loose.length, "image") : loose[0].path}`, {
    hint: "Images that are in no folder need a label: what do they show?",
    label: "Class",
    text: "Add",
    suggestions: episode?.classes.map((group) => group.label),
  });
  return label && images.map((image) => ({ ...image, label: image.label ?? label }));
}

function suggestName({ images, zips }) {
  const tops = new Set([...images, ...zips].map(({ path }) => path.split("/")[0]));
  const isNamed = tops.size === 1 && (zips.length || images[0].path.includes("/"));
  return isNamed ? [...[...tops][0].replace(/\.zip$/i, "")].slice(0, 100).join("") : null;
}
