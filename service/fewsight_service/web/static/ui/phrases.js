// Numbers and dates, as the page says them.

/** A rounded figure never claims "all" or "none" when it isn't. */
export function percent(share) {
  if (share == null) return "–";
  if (share > 0.99 && share < 1) return ">99%";
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}

export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

const list = new Intl.ListFormat("en");
const MOST_LISTED = 8;

export const listed = (texts) =>
  list.format(
    texts.length > MOST_LISTED ? [...texts.slice(0, MOST_LISTED), `${texts.length - MOST_LISTED} more`] : texts,
  );

/** Of [label, how many objects have it]. */
export function tally(counts) {
  const present = counts.filter(([, number]) => number).sort((one, other) => other[1] - one[1]);
  return present.map(([label, number]) => `${number} × ${label}`).join(", ") || "No objects";
}

/** An id that its maker chose says something. One that the service drew doesn't. */
export const titleOf = ({ name, id }) => name ?? (/^ep_[0-9a-f]{24}$/.test(id) ? "Unnamed episode" : id);

export function size({ task, class_count: classes, image_count: images, pool_count: pool, holdout_count: held }) {
  const parts = [
    count(classes, "class", "classes"),
    count(images, task === "objects" ? "frame" : "example"),
    pool && count(pool, "to label", "to label"),
    held && count(held, "held out", "held out"),
  ];
  return parts.filter(Boolean).join(" · ");
}

/** How far an upload has come. */
export const arrivals = ({ arrived, total }) => `${arrived.toLocaleString("en")} of ${count(total, "file")} arrived`;

export const moment = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
