// Builds elements. A string always becomes a text node, so no label or file name is ever read as markup.

/** h("a.chip", {href: "#"}, "text", child): properties are set as such; hyphenated names, as attributes. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.includes("-")) element.setAttribute(name, value);
      else element[name] = value;
    }
  }
  return fill(element, children);
}

/** Replaces the children, leaving out null, undefined and false. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Fills with what `draw` returns. The focus moves to the new element with the same data-key, if there is one. */
export function refill(element, draw) {
  const key = element.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  fill(element, draw());
  if (key === null) return;
  const twin = [...element.querySelectorAll("[data-key]")].find((other) => other.dataset.key === key);
  if (!twin) element.tabIndex = -1;
  (twin ?? element).focus({ preventScroll: true });
}

export function button(style, text, onclick, properties = {}) {
  return h(style ? `button.${style}` : "button", { type: "button", onclick, ...properties }, text);
}

export function bar(share) {
  const element = h("span.bar", { "aria-hidden": "true" });
  element.style.setProperty("--share", share);
  return element;
}

/** A rounded figure never claims "all" or "none" when it isn't. */
export function percent(share) {
  if (share > 0.99 && share < 1) return ">99%";
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}

export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

export function size(episode) {
  return `${count(episode.class_count, "class", "classes")} · ${count(episode.image_count, "image")}`;
}
