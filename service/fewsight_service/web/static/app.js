// Shows the view that the address names: the list of episodes, or #/episodes/<id>.

import { askForKey } from "./api.js";
import { EpisodeView } from "./episode.js";
import { homeView } from "./home.js";

const main = document.querySelector("main");
let view;

/** `arrival` is what a new episode brings along: the upload's outcome, and queries to try. */
function route(arrival) {
  const id = location.hash.match(/^#\/episodes\/([\w-]+)$/)?.[1];
  const previous = view;
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  document.title = "Fewsight";
  view = id ? new EpisodeView(id, arrival) : homeView(open);
  main.replaceChildren(view.element);
  if (!previous) return;
  previous.close?.();
  main.tabIndex = -1;
  main.focus();
  scrollTo(0, 0);
}

function open(arrival) {
  history.pushState(null, "", `#/episodes/${arrival.episode.id}`);
  route(arrival);
}

document.querySelector("#key").onclick = async () => {
  if (await askForKey("Only a service that was started with API keys needs one.")) route();
};
// Without this, a file that misses a drop zone would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("hashchange", () => route());
route();
