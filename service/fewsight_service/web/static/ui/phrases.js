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

export function size({ class_count: classes, image_count: images, pool_count: pool }) {
  const parts = [
    count(classes, "class", "classes"),
    count(images, "example"),
    pool && count(pool, "to label", "to label"),
  ];
  return parts.filter(Boolean).join(" · ");
}

/** How far an upload has come. */
export const arrivals = ({ arrived, total }) => `${arrived.toLocaleString("en")} of ${count(total, "file")} arrived`;

export const moment = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
