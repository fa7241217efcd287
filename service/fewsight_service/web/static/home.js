// The first view: make an episode, or pick one.

import { request } from "./api.js";
import { button, fill, h, size } from "./dom.js";
import { dropZone, exampleItems } from "./files.js";
import { Status } from "./status.js";
import { upload } from "./upload.js";

const STEPS = [
  ["support/gear/gear-1.png", "Show", "Give a few images of each class. There is no training to wait for."],
  ["support/nut/misfiled.png", "Check", "See which images count most, and which look misfiled."],
  ["queries/bolt.png", "Classify", "Get a label, its probability, and the images behind the answer."],
];

export function homeView(open) {
  const status = new Status();
  let busy = false;

  async function create(items, { name, queries } = {}) {
    if (busy) return;
    busy = true;
    const outcome = await upload(items, status, { name });
    busy = false;
    if (outcome.episode && element.isConnected) open({ ...outcome, queries: queries?.() });
    else status.finish(outcome);
  }

  const tryExample = () =>
    create(exampleItems("support"), { name: "Machine parts", queries: () => exampleItems("queries") });
  const step = ([path, title, text]) =>
    h("li", h("img", { src: `static/example/${path}`, alt: "" }), h("div", h("strong", title), h("p", text)));
  const element = h(
    "div.home",
    h("h1", "An image classifier from a handful of examples"),
    h("p.lead", "Put a few images of each thing into a folder named after it, and drop the folders here."),
    h(
      "section.card.start",
      { "aria-label": "New episode" },
      dropZone("Drop folders, images or a zip", "Each folder becomes a class.", create),
      h("div.example", h("span.muted", "No images at hand?"), button("primary", "Try an example", tryExample)),
      status.element,
    ),
    h("ol.steps", STEPS.map(step)),
    episodeList(),
  );
  return { element };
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
      if (next) fill(footer, button("", "Show more", () => load(next)));
      else if (!rows.children.length) fill(footer, h("p.muted", "None yet."));
    });
  load();

  const heading = h("header", h("h2", "Episodes"), h("p.muted", "Each is one classifier: classes and their images."));
  return h("section.card", heading, rows, status.element, footer);
}

function row(episode) {
  const created = new Date(episode.created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const cells = [h("strong", episode.name ?? episode.id), h("span.muted", size(episode)), h("span.muted", created)];
  return h("li", h("a", { href: `#/episodes/${episode.id}` }, cells));
}
