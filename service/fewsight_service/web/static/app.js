// Shows the view that the address names: the list of episodes, or #/episodes/<id>/<tab>.

import { askForKey } from "./api/requests.js";
import { closeDialogs } from "./ui/dialog.js";
import { EpisodeView } from "./episode/episode.js";
import { homeView } from "./home.js";

const main = document.querySelector("main");
let view;

function route({ anew = false } = {}) {
  const [, id, tab] = location.hash.match(/^#\/episodes\/([\w-]+)(?:\/(\w+))?$/) ?? [];
  closeDialogs();
  if (id && view?.id === id && !anew) return view.showTab(tab);
  const previous = view;
  previous?.close();
  document.title = "Fewsight";
  view = id ? new EpisodeView(id, tab) : homeView();
  main.replaceChildren(view.element);
  if (!previous) return;
  main.tabIndex = -1;
  main.focus();
  scrollTo(0, 0);
}

document.querySelector("#key").onclick = () => askForKey("Only a service that was started with API keys needs one.");
// Without this, a file that misses a drop zone would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("hashchange", () => route());
addEventListener("keychange", () => route({ anew: true }));
history.scrollRestoration = "manual"; // each tab keeps its own place
route();
