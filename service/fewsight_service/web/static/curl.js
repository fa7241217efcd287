// The curl commands that do what the page does, for one episode.

import { hasKey } from "./api.js";
import { ask } from "./dialog.js";
import { button, h } from "./dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function showCurl(view) {
  const curl = hasKey() ? 'curl -H "Authorization: Bearer $FEWSIGHT_KEY"' : "curl";
  const url = (path) => quoted(new URL(path, document.baseURI).href);
  const label = new URLSearchParams({ label: view.labels[0] ?? "cat" });
  const commands = [
    ["Classify an image", `${curl} -F image=@photo.jpg ${url(view.path("classify"))}`],
    ["Add a support image", `${curl} -F image=@photo.jpg ${url(`${view.path("support")}?${label}`)}`],
    ["Export the episode", `${curl} -o episode.zip ${url(view.path("export"))}`],
  ];
  ask("Use with curl", () => [hasKey() && h("p", "Set FEWSIGHT_KEY to your API key first."), commands.map(command)]);
}

function command([title, text]) {
  const code = h("pre", text);
  const copy = async ({ target }) => {
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      // A page served over plain HTTP from another machine has no clipboard.
      getSelection().selectAllChildren(code);
      target.textContent = "Selected: copy it now";
    }
  };
  const copier = button("small", "Copy", copy, { "aria-label": `Copy: ${title}`, "aria-live": "polite" });
  return h("section.command", h("header", h("h3", title), copier), code);
}
