// Shows the view that the address names: the list of episodes, or #/episodes/<id>/<tab>.

import { askForKey, meetService } from "./api/requests.js";
import { EpisodeView } from "./episode/episode.js";
import { homeView } from "./home/home.js";
import { closeDialogs } from "./ui/dialog.js";
import { button } from "./ui/dom.js";
import { failure } from "./ui/status.js";

const main = document.querySelector("main");
let view;
let isMet = false;

/** Every view needs to know the service's limits, and whose key this is. */
async function start() {
  view?.close();
  [view, isMet] = [null, false];
  closeDialogs();
  main.replaceChildren();
  try {
    await meetService();
  } catch (error) {
    return main.replaceChildren(failure(error, button("", "Try again", start)));
  }
  isMet = true;
  route();
}

function route() {
  const [, id, tab] = location.hash.match(/^#\/episodes\/([\w-]+)(?:\/(\w+))?$/) ?? [];
  closeDialogs();
  if (id && view?.id === id) return view.showTab(tab);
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
addEventListener("hashchange", () => isMet && route());
addEventListener("keychange", start);
history.scrollRestoration = "manual"; // each tab keeps its own place
start();
