// The tenant's episodes, the newest first.

import { request } from "../api/requests.js";
import { Memory } from "../episode/memory.js";
import { button, card, fill, h } from "../ui/dom.js";
import { arrivals, moment, size, titleOf } from "../ui/phrases.js";
import { Status } from "../ui/status.js";

export function episodeList() {
  const [status, rows, footer] = [new Status(), h("ul.episodes"), h("div")];
  const load = (cursor) =>
    status.attempt(async () => {
      fill(footer);
      const { episodes, next_cursor: next } = await request("GET", "episodes", { query: { cursor } });
      rows.append(...episodes.map(row));
      const more = button("", "Show more", () => load(next));
      fill(footer, next ? more : !rows.children.length && h("p.muted", "None yet."));
    });
  load();
  return card("Episodes", "Each is one classifier: classes and their images.", rows, status.element, footer);
}

function row(episode) {
  const upload = Object.values(new Memory(episode).notes.uploads ?? {}).find(({ total }) => total);
  const cells = [
    h("strong", titleOf(episode)),
    upload && h("span.badge.warn", `Upload unfinished: ${arrivals(upload)}`),
    h("span.muted", size(episode)),
    h("span.muted", moment(episode.created_at)),
  ];
  return h("li", h("a", { href: `#/episodes/${episode.id}` }, cells));
}
