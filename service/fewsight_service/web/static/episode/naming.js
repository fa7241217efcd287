// The dialog that asks for a class. It stays open until the name will do, so no file or choice is lost.

import { limits } from "../api/requests.js";
import { ask, choose, field } from "../ui/dialog.js";
import { button, h } from "../ui/dom.js";

const alike = new Intl.Collator("en", { sensitivity: "base", ignorePunctuation: true });

export function checkName(name, what, most) {
  const length = [...name].length;
  if (!length) throw new Error(`Give the ${what} a name.`);
  if (length > most) throw new Error(`That name has ${length} characters. The most is ${most}.`);
  if (/\p{Cc}/u.test(name)) throw new Error("A name can't hold tabs or line breaks.");
}

/** `run(label)` does the work. `likely` classes get a button each, and `others` are further [text, work]. */
export function askClass(title, { labels, value = "", text, run, likely = [], others = [], subject, except }) {
  const [chooser, input] = field(labels.length ? "A class, or a new name" : "Class", { suggestions: labels, value });
  const content = (act) => {
    const choices = [...likely.map((label) => [label, () => run(label)]), ...others];
    return [
      subject,
      chooser,
      h(
        "div.actions",
        choices.map(([shown, work]) => button("", shown, () => act(work))),
      ),
    ];
  };
  async function submit() {
    const name = input.value.trim().normalize();
    checkName(name, "class", (await limits()).max_label_length);
    const twin = !labels.includes(name) && labels.find((label) => label !== except && !alike.compare(label, name));
    const choices = [
      [twin, `Use ${twin}`],
      [name, `Keep ${name} apart`],
    ];
    const label = twin
      ? await choose(`There is already a class ${twin}`, "The two names differ only slightly.", choices)
      : name;
    if (!label) throw new Error(`Choose ${twin}, or another name.`);
    return run(label);
  }
  return ask(title, content, { text, run: submit });
}
