// The dialog that asks for a class. It stays open until the name will do, so no file or choice is lost.

import { limits } from "../api/requests.js";
import { ask, choose, field, suggestionList } from "../ui/dialog.js";
import { button, h } from "../ui/dom.js";

const alike = new Intl.Collator("en", { sensitivity: "base", ignorePunctuation: true });

export const MAX_NAME_LENGTH = 100; // of an episode

/** An episode's name, from its folder's or its classes'. */
export const nameAfter = (names) => [...names.join(", ")].slice(0, MAX_NAME_LENGTH).join("").trim() || undefined;

export function checkName(name, what, most) {
  const length = [...name].length;
  if (!length) throw new Error(`Give the ${what} a name.`);
  if (length > most) throw new Error(`That name has ${length} characters. The most is ${most}.`);
  if (/\p{Cc}/u.test(name)) throw new Error("A name can't hold tabs or line breaks.");
}

/** Resolves to the new name or, if it differs only slightly from one that is `taken`, to whichever the user means. */
export async function withoutTwin(name, taken, what) {
  const twin = !taken.includes(name) && taken.find((each) => !alike.compare(each, name));
  if (!twin) return name;
  const chosen = await choose(`There is already a ${what} ${twin}`, "The two names differ only slightly.", [
    [twin, `Use ${twin}`],
    [name, `Keep ${name} apart`],
  ]);
  if (!chosen) throw new Error(`Choose ${twin}, or another name.`);
  return chosen;
}

/**
 * `run(label)` does the work. The classes that `likely()` gives get a button each, and `others` are further
 * [text, work]. Without a `workspace`, there are no classes yet. `more()` gives names that it doesn't know of.
 */
export function askClass(workspace, title, { value = "", text, run, subject, except, ...offered }) {
  const { likely = () => [], others = [], more = () => [] } = offered;
  const labels = () => [...new Set([...(workspace?.knownLabels ?? []), ...more()])].filter((each) => each !== except);
  const [chooser, input] = field(labels().length ? "A class, or a new name" : "Class", { value });
  const content = (act) => {
    const choices = () => [
      suggestionList(input, labels()),
      h(
        "div.actions",
        [...likely().map((label) => [label, () => run(label)]), ...others].map(([shown, work]) =>
          button("", shown, () => act(work)),
        ),
      ),
    ];
    return [subject, chooser, workspace ? workspace.watch(choices) : choices()];
  };
  async function submit() {
    const name = input.value.trim().normalize();
    checkName(name, "class", limits().max_label_length);
    return run(await withoutTwin(name, labels(), "class"));
  }
  return ask(title, content, { text, run: submit });
}
