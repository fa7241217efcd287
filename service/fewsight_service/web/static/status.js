// The place beside a control where its progress, warnings and errors appear.

import { count, fill, h } from "./dom.js";

export class Status {
  element = h("div.status", { role: "status" });

  clear() {
    fill(this.element);
  }

  /** Without a share, the bar only shows that work is under way. */
  progress(text, share) {
    const meter = h("progress", { "aria-label": text, ...(share === undefined ? {} : { value: share }) });
    fill(this.element, h("div.working", h("span", text), meter));
  }

  /** Shows what stopped the work, if anything did, and what was passed over on the way. */
  finish({ error, warnings = [] }) {
    const summary = h("summary", count(warnings.length, "warning"));
    fill(
      this.element,
      error && h("div.error", { role: "alert" }, h("p", error.message), list(error.errors ?? [])),
      warnings.length > 0 && h("details.warning", { open: warnings.length <= 5 }, summary, list(warnings)),
    );
  }

  /** Runs the work, and shows its error if it fails. */
  async attempt(work) {
    this.clear();
    try {
      await work();
    } catch (error) {
      this.finish({ error });
    }
  }
}

function list(notices) {
  const item = ({ name, message }) => h("li", name && !message.includes(name) ? `${name}: ${message}` : message);
  return notices.length > 0 && h("ul", notices.map(item));
}
