// The first view: make an episode, or pick one.

import { change } from "../api/changes.js";
import { currentKey, form, request, service } from "../api/requests.js";
import { EXAMPLE_PATHS } from "../constants.js";
import { Memory } from "../episode/memory.js";
import { Workspace } from "../episode/workspace.js";
import { button, checkbox, h, refill } from "../ui/dom.js";
import { baseName } from "../ui/phrases.js";
import { Status } from "../ui/status.js";
import { byPath, dropZone, itemOf } from "../uploads/files.js";
import { uploadList } from "../uploads/progress.js";
import { Uploads } from "../uploads/uploads.js";
import { episodeList } from "./list.js";
import { askNames } from "./names.js";

const STEPS = [
  ["support/gear/gear-1.png", "Show", "Give a few images of each class, or label a pile as it is offered."],
  ["inspection/queries/scratch.png", "Check", "See what looks misfiled, where a defect is, and how often it errs."],
  ["queries/bolt.png", "Ship", "Tag a version, pick an error rate, and call it from your own code."],
];
const TASKS = [
  ["classify", "Tell classes apart", "Each folder becomes a class."],
  ["inspect", "Find defects: one class is normal", "Each folder becomes a class, and you say which is the normal one."],
  ["objects", "Find and count objects", "Bring photos to draw boxes on, or a COCO, YOLO or VOC data set."],
];

let uploads; // those that make a new episode, which go on while another view is shown
let isShown = false;

/** Opens the new episode, unless the user has gone elsewhere. */
function open(episode, tab = "", task) {
  const workspace = Workspace.of(episode);
  if (task === "objects") workspace.memory.note({ boxes: true });
  if (task === "inspect" && !episode.normal)
    workspace.warn([
      { message: "To find defects, teach it some good parts. Then make them the normal class, under Examples." },
    ]);
  if (isShown) location.hash = `#/episodes/${episode.id}${tab}`;
  return workspace;
}

async function landed(result, { place, wishes }, key) {
  const episode = await request("GET", `episodes/${result.id}`, { key });
  open(episode, place.role === "pool" ? "/label" : "", wishes?.task).warnOf(result);
}

export function homeView() {
  const [status, closing] = [new Status(), new AbortController()];
  const { has_words: hasWords } = service();
  const wishes = { task: "classify", words: hasWords };
  if (uploads?.key !== currentKey()) uploads = new Uploads({ landed }, new Memory());
  isShown = true;

  const attempt = (text, work) => (given) => status.attempt(() => (status.progress(text), work(given)));
  const upload = attempt("Looking for images…", async (items) => uploads.add(await items, { wishes: { ...wishes } }));
  const useCamera = attempt("Making an episode…", async () => {
    const query = { empty: true, name: "From the camera", words: wishes.words && wishes.task !== "inspect" };
    open(await change("POST", "episodes", { query }), "/camera", wishes.task);
  });
  const example = (name, folder, normal) =>
    attempt("Studying the examples…", async () => {
      const file = async ({ path, open }) => ({ name: baseName(path), label: path.split("/")[0], blob: await open() });
      const body = form(await Promise.all((await exampleItems(`${folder}support/`)).map(file)));
      const query = { name, normal, words: wishes.words && !normal };
      open(await change("POST", "episodes", { query, body })).batch.add(await exampleItems(`${folder}queries/`));
    });

  const intake = h("div.stack");
  const drawIntake = () => {
    const task = ([value, text]) => {
      const onchange = () => ((wishes.task = value), drawIntake());
      const properties = { type: "radio", name: "task", checked: value === wishes.task, onchange, "data-key": value };
      return h("label.choice", h("input", properties), text);
    };
    const [, , hint] = TASKS.find(([value]) => value === wishes.task);
    const takesWords = hasWords && wishes.task !== "inspect";
    refill(intake, () => [
      h("div.example.tasks", { role: "radiogroup", "aria-label": "What it should do" }, TASKS.map(task)),
      dropZone("Drop folders, images or a zip", `${hint} To import an episode, drop its exported zip.`, upload),
      h(
        "div.example",
        button("", "Use a camera", useCamera),
        takesWords && wishes.task === "classify" && button("", "Start from names", () => askNames(open)),
        takesWords && checkbox("Use the class names as words", wishes.words, (on) => (wishes.words = on)),
      ),
    ]);
  };
  drawIntake();

  const step = ([path, title, text]) =>
    h("li", h("img", { src: `static/example/${path}`, alt: "" }), h("div", h("strong", title), h("p", text)));
  const element = h(
    "div.home",
    h("h1", "An image classifier from a handful of examples"),
    h("p.lead", "Put a few images of each thing into a folder named after it, or bring a pile to label."),
    h(
      "section.card.start",
      { "aria-label": "New episode" },
      intake,
      h(
        "div.example",
        h("span.muted", "No images at hand?"),
        button("primary", "Try an example", example("Machine parts", "")),
        button("", "Try finding defects", example("Plates", "inspection/", "good")),
      ),
      status.element,
      uploadList(uploads, closing.signal),
    ),
    h("ol.steps", STEPS.map(step)),
    episodeList(),
  );
  const close = () => {
    isShown = false;
    closing.abort();
  };
  return { element, close };
}

async function exampleItems(folder) {
  const load = async (path) => itemOf(await (await fetch(`static/example/${path}`)).blob(), path.slice(folder.length));
  return (await Promise.all(EXAMPLE_PATHS.filter((path) => path.startsWith(folder)).map(load))).sort(byPath);
}
