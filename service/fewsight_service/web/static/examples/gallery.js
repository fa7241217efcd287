// Images as tiles, each of which opens large, and can be ticked.

import { bar, button, h, refill } from "../ui/dom.js";
import { percent } from "../ui/phrases.js";
import { viewImage } from "./viewer.js";

const PAGE = 48;

export function tiles(view, images, { caption = () => null, heat = false, scope = "" } = {}) {
  const tile = (image) => {
    const trust =
      image.significance !== undefined && h("span.trust", bar(image.significance), percent(image.significance));
    const content = [
      view.thumbnails.show(image, { heat }),
      image.suspect && h("span.badge", "Misfiled?"),
      caption(image) ?? trust,
    ];
    const description = [
      image.name,
      trust && `trusted ${percent(image.significance)}`,
      image.suspect && "looks misfiled",
    ];
    const names = {
      title: image.name,
      "aria-label": description.filter(Boolean).join(", "),
      "data-key": `${scope}${image.id}/${image.box}`,
    };
    const opener = button(image.suspect ? "tile.suspect" : "tile", content, () => viewImage(view, image), names);
    return h("div.cell", opener, !image.box && view.selection.box(image, images));
  };
  return h("div.tiles", images.map(tile));
}

/** Any number, a page at a time. */
export function gallery(view, images, options) {
  const element = h("div.gallery");
  const draw = (most) => {
    const more =
      images.length > most &&
      button("link", `Show more of the other ${images.length - most}`, () => draw(2 * most), { "data-key": "more" });
    refill(element, () => [tiles(view, images.slice(0, most), options), more]);
  };
  draw(PAGE);
  return element;
}
