// Makes an episode from its classes' names alone.

import { change } from "../api/changes.js";
import { limits } from "../api/requests.js";
import { checkName, nameAfter } from "../episode/naming.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";

/** `open(episode)` is given the new episode. */
export function askNames(open) {
  const placeholder = "gear: a toothed wheel\ncoil spring\nhex nut";
  const input = h("textarea", { rows: 6, autofocus: true, placeholder });
  const run = async () => {
    const classes = classesIn(input.value);
    const query = { words: true, name: nameAfter([...classes.keys()]) };
    open(await change("POST", "episodes", { query, json: { descriptions: Object.fromEntries(classes) } }));
  };
  const content = () => [
    h("p", "It can answer at once, and gets better with each image that you add. English works best."),
    h("label.field", "One class on each line. After a colon and a space, you may say what it looks like.", input),
  ];
  ask("Start from names", content, { text: "Start", run });
}

/** Each one's description, or null. A tab parts the two as well, as in rows that are pasted from a spreadsheet. */
function classesIn(text) {
  const classes = new Map();
  for (const line of text.split("\n").filter((each) => each.trim())) {
    const [, name, description] = line.trim().match(/^(.*?)(?:(?::\s|:$|\t)(.*))?$/s);
    const label = name.trim().normalize();
    checkName(label, "class", limits().max_label_length);
    if (classes.has(label)) throw new Error(`${label} is there twice.`);
    classes.set(label, description?.trim() || null);
  }
  if (classes.size < 2) throw new Error("Name at least two classes, each on a line of its own.");
  return classes;
}
