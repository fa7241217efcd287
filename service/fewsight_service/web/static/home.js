// The first view: make an episode, or pick one.

import { currentKey, form, request } from "./api/requests.js";
import { change } from "./api/changes.js";
import { EXAMPLE_PATHS } from "./constants.js";
import { button, card, fill, h } from "./ui/dom.js";
import { byPath, dropZone, itemOf } from "./uploads/files.js";
import { Memory } from "./episode/memory.js";
import { uploadList } from "./uploads/progress.js";
import { Status } from "./ui/status.js";
import { Uploads } from "./uploads/uploads.js";
import { arrivals, baseName, moment, size } from "./ui/phrases.js";
import { Workspace } from "./episode/workspace.js";

const STEPS = [
  ["support/gear/gear-1.png", "Show", "Give a few images of each class, or label a pile as it is offered."],
  ["inspection/queries/scratch.png", "Check", "See what looks misfiled, where a defect is, and how often it errs."],
  ["queries/bolt.png", "Ship", "Tag a version, pick an error rate, and call it from your own code."],
];

let uploads; // those that make a new episode, which go on while another view is shown
let isShown = false;

/** Opens the new episode, unless the user has gone elsewhere. */
function open(episode, tab = "") {
  if (isShown) location.hash = `#/episodes/${episode.id}${tab}`;
  return Workspace.of(episode);
}

async function landed(result, { place }, key) {
  const episode = await request("GET", `episodes/${result.id}`, { key });
  open(episode, place.role === "pool" ? "/label" : "").warnOf(result);
}

export function homeView() {
  const [status, closing] = [new Status(), new AbortController()];
  const element = h("div.home");
  if (uploads?.key !== currentKey()) uploads = new Uploads({ landed }, new Memory());
  isShown = true;

  const create = (items) =>
    status.attempt(async () => {
      status.progress("Looking for images…");
      uploads.add(await items);
    });

  // The options go with the images: an episode that gets `normal` afterwards has kept smaller pictures.
  const example = (name, folder, options) => () =>
    status.attempt(async () => {
      status.progress("Studying the examples…");
      const file = async ({ path, open }) => ({ name: baseName(path), label: path.split("/")[0], blob: await open() });
      const body = form(await Promise.all((await exampleItems(`${folder}support/`)).map(file)));
      const workspace = open(await change("POST", "episodes", { query: { name, ...options }, body }));
      workspace.batch.add(await exampleItems(`${folder}queries/`));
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
      uploadList(uploads, closing.signal),
    ),
    h("ol.steps", STEPS.map(step)),
    episodeList(),
  );
  const close = () => {
    isShown = false;
    closing.abort();
  };
  return { element, close };
}

async function exampleItems(folder) {
  const load = async (path) => itemOf(await (await fetch(`static/example/${path}`)).blob(), path.slice(folder.length));
  return (await Promise.all(EXAMPLE_PATHS.filter((path) => path.startsWith(folder)).map(load))).sort(byPath);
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
  const upload = Object.values(new Memory(episode).notes.uploads ?? {}).find(({ total }) => total);
  const partial = upload && h("span.badge.warn", `Upload unfinished: ${arrivals(upload)}`);
  const cells = [
    h("strong", episode.name ?? episode.id),
    partial,
    h("span.muted", size(episode)),
    h("span.muted", moment(episode.created_at)),
  ];
  return h("li", h("a", { href: `#/episodes/${episode.id}` }, cells));
}
