// Builds elements. A string always becomes a text node, so no label or file name is ever read as markup.

export const DOUBLE_TAP = 500; // milliseconds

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

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

/** Replaces the children, leaving out null, undefined and false. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Fills with what `draw` returns. The focus moves to the new element with the same data-key, if there is one. */
export function refill(element, draw) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  fill(element, draw());
  if (focused) refocus(focused, element);
}

/** Focuses the element or, if it was drawn anew, its successor; or else what held it. */
export function refocus(element, within) {
  const { key } = element.dataset;
  const twin = element.isConnected ? element : key && within.querySelector(`[data-key="${CSS.escape(key)}"]`);
  twin?.focus({ preventScroll: true });
  if (twin && twin === document.activeElement) return;
  within.tabIndex = -1;
  within.focus({ preventScroll: true });
}

export function button(style, text, onclick, properties = {}) {
  const key = properties["aria-label"] ?? String(text);
  return h(style ? `button.${style}` : "button", { type: "button", onclick, "data-key": key, ...properties }, text);
}

/** A button that shows the key which presses it, if there is one. */
export function keyed(style, key, text, onclick, properties) {
  const content = [key !== "" && h("kbd", { ariaHidden: "true" }, String(key)), h("bdi", text)];
  return button(style, content, onclick, { "aria-keyshortcuts": key, "data-key": `${key}/${text}`, ...properties });
}

export function checkbox(text, checked, change) {
  const onchange = ({ target }) => change(target.checked);
  return h("label.choice", h("input", { type: "checkbox", checked, onchange, "data-key": text }), text);
}

/** `options` are [value, text]. */
export function select(text, options, chosen, change) {
  const option = ([value, shown]) => h("option", { selected: value === chosen }, shown);
  const onchange = ({ target }) => change(options[target.selectedIndex][0]);
  return h("label.choice", text, h("select", { onchange, "aria-label": text, "data-key": text }, options.map(option)));
}

export function card(title, hint, ...content) {
  const heading = h("header", h("h2", title), hint && h("p.muted", hint));
  return h("section.card", { "aria-label": title }, heading, content);
}

/** The first cell of each row is its heading. */
export function table(caption, headings, rows) {
  const row = ([first, ...rest]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      rest.map((cell) => h("td", cell)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  return h("div.scroller", { tabIndex: 0 }, h("table", { "aria-label": caption }, head, h("tbody", rows.map(row))));
}

export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

export const bar = (share) => styled(h("span.bar", { "aria-hidden": "true" }), { "--share": share });

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
