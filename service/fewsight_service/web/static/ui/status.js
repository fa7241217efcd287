// The place beside a control where its progress or its error appears.

import { fill, h } from "./dom.js";

export class Status {
  element = h("div.status", { role: "status" });

  clear() {
    fill(this.element);
  }

  /** Without a share, the bar only shows that work is under way. */
  progress(text, share) {
    fill(this.element, working(text, share));
  }

  fail(error, ...actions) {
    fill(this.element, failure(error, ...actions));
  }

  /** Runs the work, and shows its error if it fails. */
  async attempt(work) {
    this.clear();
    try {
      await work();
      this.clear();
    } catch (error) {
      this.fail(error);
    }
  }
}

export function working(text, share) {
  return h(
    "div.working",
    h("span", text),
    h("progress", { "aria-label": text, ...(share == null ? {} : { value: share }) }),
  );
}

export function failure({ message, errors }, ...actions) {
  const bad =
    errors?.length > 1 &&
    h(
      "ul",
      errors.slice(0, 200).map((each) => h("li", `${each.name}: ${each.message}`)),
    );
  return h("div.error", { role: "alert" }, h("p", message), bad, actions.length > 0 && h("div.actions", actions));
}
