// The episode's options, and what it goes by as a result.

import { service } from "../api/requests.js";
import { confirm } from "../ui/dialog.js";
import { checkbox, h, select } from "../ui/dom.js";
import { listed, percent } from "../ui/phrases.js";

const NORMAL_SHARES = [0.5, 0.8, 0.9, 0.95, 0.99];
const FAMILIARITIES = [0, 0.01, 0.02, 0.05, 0.1, 0.2];
const METHODS = { icrl: "ICRL-Net", ipn: "IPN" };
const DETAILS = [
  ["standard", "standard"],
  ["high", "high: slower, for tiny defects"],
];
const CHANGED = {
  normal: "the normal class",
  detail: "the detail",
  normal_share: "how many parts are expected to be good",
  unknown_below: "what counts as unknown",
  words: "whether names are used as words",
  method: "the method",
};
const VIEWS = {
  object: "the object's shape and parts",
  meaning: "what kind of thing it is",
  centre: "the middle of the picture",
  layout: "where things lie in the picture",
  texture: "texture",
  colour: "colour",
  patches: "small spots that depart from normal",
  words: "your words",
};
const NOTABLE = 0.05;

export function goingBy({ views }) {
  const notable = Object.entries(views).filter(([kind, share]) => share >= NOTABLE || kind === "words");
  const parts = notable.map(([kind, share]) => `${VIEWS[kind] ?? kind} (${percent(share)})`);
  return parts.length > 0 && h("p.going-by", h("strong", "It goes by "), listed(parts), ".");
}

/** `redraw()` is called once a change has been made or refused. */
export function optionControls({ workspace, notices }, redraw) {
  const { episode } = workspace;
  const send = (json) => workspace.change(`Changed ${CHANGED[Object.keys(json)[0]]}.`, "PATCH", [], { json });
  const set = async (json, title, loss) => {
    if (loss) await confirm(title, loss, "Change it", () => send(json));
    else await notices.status.attempt(() => (notices.status.progress("Studying the examples…"), send(json)));
    redraw();
  };
  const choice = (text, name, choices) => select(text, choices, episode[name], (value) => set({ [name]: value }));
  const share = (text, name, usual) => {
    const shares = [...new Set([...usual, episode[name]])].sort((one, other) => one - other);
    const choices = shares.map((each) => [each, `${Number((100 * each).toPrecision(6))}%`]);
    return choice(text, name, choices);
  };
  const shown = episode.classes.filter(({ support }) => support.length).map(({ label }) => [label, label]);
  const normals = [[null, "none: not looking for defects"], ...shown];
  const methods = service().methods.map((method) => [method, METHODS[method]]);
  const takesWords = episode.words || (service().has_words && !episode.normal);
  return [
    takesWords && checkbox("Use the class names as words", episode.words, (on) => set(...withWords(episode, on))),
    shown.length > 0 &&
      !episode.frames?.length &&
      select("Normal class", normals, episode.normal, (label) => set(...withNormal(episode, label))),
    episode.normal && [
      choice("Detail", "detail", DETAILS),
      share("Parts expected to be good", "normal_share", NORMAL_SHARES),
    ],
    share("Unknown under a familiarity of", "unknown_below", FAMILIARITIES),
    methods.length > 1 && choice("Method", "method", methods),
  ];
}

/** Gives the change, a question, and what the user would lose by it, if anything. So does `withNormal`. */
function withWords({ classes }, words) {
  const bare = classes.filter(({ support, description }) => !support.length && !description).map(({ label }) => label);
  const loss = !words && bare.length > 0 && `These classes have only their names, and would go: ${listed(bare)}.`;
  return [{ words }, "Stop using the names as words?", loss];
}

function withNormal({ classes }, normal) {
  if (!normal) {
    const hasBoxes = classes.some(({ support }) => support.some(({ boxes }) => boxes.length));
    const loss = "Some examples have boxes around their defects. The episode would find and count those as objects.";
    return [{ normal }, "Stop looking for defects?", hasBoxes && loss];
  }
  const worded = classes.filter(({ support, description }) => description || !support.length).map(({ label }) => label);
  const described = classes.filter(({ description }) => description).map(({ label }) => [label, null]);
  const loss = `Looking for defects doesn't read words. These classes would lose theirs, and go if they have no images: ${listed(worded)}.`;
  const json = { normal, words: false, descriptions: Object.fromEntries(described) };
  return [json, `Make ${normal} the normal class?`, worded.length > 0 && loss];
}
