// The first view: make an episode, or pick one.

import { form, request } from "./api.js";
import { EXAMPLE_PATHS } from "./constants.js";
import { button, card, fill, h } from "./dom.js";
import { dropZone, itemOf, reading } from "./files.js";
import { anyImages, labelledImages } from "./intake.js";
import { Memory } from "./memory.js";
import { Status } from "./status.js";
import { baseName, count, moment, size } from "./words.js";
import { Workspace } from "./workspace.js";

const STEPS = [
  ["support/gear/gear-1.png", "Show", "Give a few images of each class, or label a pile as it is offered."],
  ["inspection/queries/scratch.png", "Check", "See what looks misfiled, where a defect is, and how often it errs."],
  ["queries/bolt.png", "Ship", "Tag a version, pick an error rate, and call it from your own code."],
];

export function homeView() {
  const status = new Status();
  const element = h("div.home");

  function open(episode, tab = "") {
    if (element.isConnected) location.hash = `#/episodes/${episode.id}${tab}`;
    return Workspace.of(episode);
  }

  async function restore(item) {
    await reading(item, (file) => file.slice(0, 1).arrayBuffer());
    const onProgress = (share) => status.progress(`Importing ${item.path}`, share < 1 ? share : null);
    open(await request("POST", "episodes", { body: await item.open(), onProgress }));
  }

  const create = (items) =>
    status.attempt(async () => {
      status.progress("Looking for images…");
      const found = await labelledImages(items);
      if (!found || found.exported) return found && restore(found.exported);
      const episode = await request("POST", "episodes", { query: { empty: true, name: found.name || null } });
      const workspace = open(episode, found.images.some(({ label }) => label) ? "" : "/label");
      await workspace.uploads.add(found);
    });

  // The options go with the images: an episode that gets `normal` afterwards has kept smaller pictures.
  const example = (name, folder, options) => () =>
    status.attempt(async () => {
      status.progress("Studying the examples…");
      const { images } = await labelledImages(exampleItems(`${folder}support/`));
      const file = async ({ path, label, open }) => ({ name: baseName(path), label, blob: await open() });
      const body = form(await Promise.all(images.map(file)));
      const workspace = open(await request("POST", "episodes", { query: { name, ...options }, body }));
      workspace.batch.add((await anyImages(exampleItems(`${folder}queries/`))).images);
    });
  const step = ([path, title, text]) =>
    h("li", h("img", { src: `static/example/${path}`, alt: "" }), h("div", h("strong", title), h("p", text)));
  fill(
    element,
    h("h1", "An image classifier from a handful of examples"),
    h("p.lead", "Put a few images of each thing into a folder named after it, or bring a pile to label."),
    h(
      "section.card.start",
      { "aria-label": "New episode" },
      dropZone(
        "Drop folders, images or a zip",
        "Each folder becomes a class. To import an episode, drop its exported zip.",
        create,
      ),
      h(
        "div.example",
        h("span.muted", "No images at hand?"),
        button("primary", "Try an example", example("Machine parts", "")),
        button("", "Try finding defects", example("Plates", "inspection/", { normal: "good" })),
      ),
      status.element,
    ),
    h("ol.steps", STEPS.map(step)),
    episodeList(),
  );
  return { element, close() {} };
}

function exampleItems(folder) {
  const load = async (path) => itemOf(await (await fetch(`static/example/${path}`)).blob(), path.slice(folder.length));
  return Promise.all(EXAMPLE_PATHS.filter((path) => path.startsWith(folder)).map(load));
}

function episodeList() {
  const status = new Status();
  const rows = h("ul.episodes");
  const footer = h("div");

  const load = (cursor) =>
    status.attempt(async () => {
      fill(footer);
      const { episodes, next_cursor: next } = await request("GET", "episodes", { query: { cursor } });
      rows.append(...episodes.map(row));
      if (next)
        fill(
          footer,
          button("", "Show more", () => load(next)),
        );
      else if (!rows.children.length) fill(footer, h("p.muted", "None yet."));
    });
  load();
  return card("Episodes", "Each is one classifier: classes and their images.", rows, status.element, footer);
}

function row(episode) {
  const { upload } = new Memory(episode).notes;
  const partial =
    upload &&
    h("span.badge.warn", `${upload.marks.length.toLocaleString("en")} of ${count(upload.total, "image")} arrived`);
  const cells = [
    h("strong", episode.name ?? episode.id),
    partial,
    h("span.muted", size(episode)),
    h("span.muted", moment(episode.created_at)),
  ];
  return h("li", h("a", { href: `#/episodes/${episode.id}` }, cells));
}
