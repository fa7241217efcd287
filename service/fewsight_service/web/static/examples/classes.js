// The dialogs that describe, add, rename, merge and remove classes.

import { limits } from "../api/requests.js";
import { askClass, checkName, withoutTwin } from "../episode/naming.js";
import { relyOn } from "../episode/writer.js";
import { ask, confirm, field } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { count } from "../ui/phrases.js";

const LOOKS = "What it looks like";
const HINT = "Say what you would see in a picture of it, such as “a toothed steel wheel”. English works best.";

const classOf = ({ episode }, label) => episode.classes.find((each) => each.label === label);

export function describeClass(workspace, label) {
  const read = () => classOf(workspace, label)?.description;
  const [element, input] = field(LOOKS, { value: read() ?? "" });
  const check = relyOn(label, read);
  const run = () => {
    const json = { description: input.value.trim() || null };
    return workspace.change(`Described ${label}.`, "PATCH", ["classes"], { query: { label }, json, check });
  };
  ask(`Describe ${label}`, () => [h("p", HINT), element], { text: "Save", run });
}

export function addClassInWords(workspace) {
  const [[naming, name], [describing, description]] = [field("Class"), field(LOOKS, { autofocus: false })];
  const run = async () => {
    const given = name.value.trim().normalize();
    checkName(given, "class", limits().max_label_length);
    const label = await withoutTwin(given, workspace.knownLabels, "class");
    if (workspace.labels.includes(label)) throw new Error(`There is already a class ${label}.`);
    const text = description.value.trim() || (workspace.episode.words ? null : label);
    return workspace.change(`Added ${label}.`, "PATCH", [], { json: { descriptions: { [label]: text } } });
  };
  const hint = h("p", "It needs no images, and a name is enough. ", HINT);
  ask("Add a class in words", () => [hint, naming, describing], { text: "Add", run });
}

export async function renameClass(workspace, label) {
  const rename = (text, to, options) =>
    workspace.change(text, "PATCH", [], {
      json: { rename_classes: { [label]: to }, merge: Boolean(options) },
      ...options,
    });
  const run = async (to) => {
    if (to !== label && workspace.labels.includes(to)) return to;
    await rename(`Renamed ${label} to ${to}.`, to);
  };
  const taken = await askClass(workspace, `Rename ${label}`, { except: label, value: label, text: "Save", run });
  if (!taken) return;
  const consequence = () => {
    const { normal } = workspace.episode;
    const calledNormal = (other) => `Every image of ${other} will count as normal, and what looks like them will pass.`;
    return [
      "That class exists already. The two become one. ",
      normal === taken && h("strong", `${taken} is the normal class. ${calledNormal(label)}`),
      normal === label && h("strong", `${label} is the normal class, so ${taken} becomes it. ${calledNormal(taken)}`),
    ];
  };
  const check = relyOn("One of the two classes", () => [workspace.labels.includes(taken), workspace.episode.normal]);
  confirm(`Merge ${label} into ${taken}?`, workspace.watch(consequence), "Merge", () =>
    rename(`Merged ${label} into ${taken}.`, taken, { check }),
  );
}

export function removeClass(workspace, label) {
  const members = () => classOf(workspace, label)?.support.map(({ id }) => id) ?? [];
  const noun = workspace.episode.task === "objects" ? "object" : "image";
  const consequence = workspace.watch(() => `The class goes, with its ${count(members().length, noun)}.`);
  const check = relyOn(label, members);
  confirm(`Remove ${label}?`, consequence, "Remove class", () => {
    if (label === workspace.episode.normal) throw new Error("This is the normal class. First choose another, or none.");
    return workspace.change(`Removed ${label}.`, "DELETE", ["support"], { query: { label }, check });
  });
}
