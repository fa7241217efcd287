// The kept versions: compared on the holdout, restored and tagged.

import { withoutTwin } from "../episode/naming.js";
import { relyOn } from "../episode/writer.js";
import { ask, confirm, field, suggestionList } from "../ui/dialog.js";
import { button, card, checkbox, h, refill, table } from "../ui/dom.js";
import { count, moment, percent } from "../ui/phrases.js";
import { Status } from "../ui/status.js";

const MOST_CLASSES = 50;

/** Each tag's version. */
const taggedAmong = (versions) => new Map(versions.flatMap(({ version, tags }) => tags.map((tag) => [tag, version])));

export class Versions {
  #workspace;
  #onTagged;
  #versions = [];
  #status = new Status();
  #list = h("div");
  #comparison = h("div");
  #chosen = null; // until the user ticks one: the latest, and a tagged one or the one before
  #turn = 0;
  element = card(
    "Versions",
    "Each change to the examples or the options makes one. Tick some to compare them on today's holdout.",
    this.#list,
    this.#status.element,
    this.#comparison,
  );

  /** `onTagged()` is called once a tag is set, since the user may have asked for it in the commands. */
  constructor(workspace, onTagged) {
    [this.#workspace, this.#onTagged] = [workspace, onTagged];
  }

  show(versions) {
    const [latest, ...past] = (this.#versions = versions);
    const usable = (each) => each?.class_count > 0;
    const ticked = this.#chosen
      ? versions.filter(({ version }) => this.#chosen.has(version))
      : [latest, past.find(({ tags }) => tags.length) ?? past[0]].filter(usable);
    const row = (each) => {
      const { version, tags } = each;
      const onchange = ({ target }) => {
        this.#chosen = new Set(ticked.map((one) => one.version));
        this.#chosen[target.checked ? "add" : "delete"](version);
        this.show(versions);
      };
      const tick = h("input", {
        type: "checkbox",
        checked: ticked.includes(each),
        disabled: !usable(each),
        onchange,
        "aria-label": `Compare version ${version}`,
        "data-key": `tick/${version}`,
      });
      const action = (text, run) => button("quiet", text, run, { "aria-label": `${text} version ${version}` });
      const badge = (tag) =>
        button("chip", `${tag} ×`, () => this.#untag(tag), { "aria-label": `Remove the tag ${tag}` });
      const actions = h(
        "div.actions",
        tags.map(badge),
        action("Tag", () => this.#tag(each)),
        (each !== latest || tags.length > 0) && action("Restore", () => this.#restore(each)),
      );
      return [
        h("label.choice", tick, String(version)),
        actions,
        each.change,
        count(each.image_count, "example"),
        moment(each.created_at),
      ];
    };
    refill(this.#list, () => table("Versions", ["Version", "Tags", "Change", "Size", "Made"], versions.map(row)));
    this.#compare(ticked.map(({ version }) => version));
  }

  #compare(numbers) {
    const turn = ++this.#turn;
    if (!this.#workspace.episode.holdout_count)
      return refill(this.#comparison, () => h("p.muted", "To compare versions, add a holdout under Check."));
    this.#status.attempt(async () => {
      this.#status.progress("Checking…");
      const scores = [];
      for (const version of numbers)
        if (turn === this.#turn)
          scores.push(await this.#workspace.request("GET", ["evaluation"], { query: { version } }));
      if (turn === this.#turn) refill(this.#comparison, () => scores.length > 0 && comparison(scores));
    });
  }

  /** The list is drawn anew whenever the episode changes, but a check can't wait for that. */
  async #tagged() {
    return taggedAmong((await this.#workspace.request("GET", ["versions"])).versions);
  }

  #tag({ version, class_count: classes }) {
    const workspace = this.#workspace;
    let seen = taggedAmong(this.#versions);
    let isForCommands = !seen.size;
    const [element, input] = field("Tag", { value: seen.size ? "" : "production" });
    const run = async () => {
      const name = input.value.trim();
      if (!classes) throw new Error(`Version ${version} has no classes, so every call to its tag would fail.`);
      if (!/^[A-Za-z][A-Za-z0-9._-]{0,63}$/.test(name))
        throw new Error("A tag begins with a letter, and has up to 64 letters, digits, dots, dashes or underscores.");
      const tag = await withoutTwin(name, [...(await this.#tagged()).keys()], "tag");
      const place = async () => (seen = await this.#tagged()).get(tag) ?? null;
      const options = { json: { version }, check: relyOn(`The tag ${tag}`, place, seen.get(tag) ?? null) };
      await workspace.change(`Tagged version ${version} as ${tag}.`, "PUT", ["tags", tag], options);
      if (isForCommands) workspace.memory.note({ tag });
      this.#onTagged();
    };
    const hint = () => {
      const { holdout_count: heldOut } = workspace.episode;
      const pinned = heldOut
        ? `It keeps today's holdout of ${count(heldOut, "image")} for its promises, until you set it again.`
        : "There is no holdout for it to keep, so its promises will follow whatever holdout you add.";
      return h("p", `If the tag is in use, it moves here, and its callers get this version at once. ${pinned}`);
    };
    const content = () => [
      workspace.watch(hint),
      element,
      suggestionList(input, [...seen.keys()]),
      checkbox("Use it in the commands under Call it", isForCommands, (checked) => (isForCommands = checked)),
    ];
    ask(`Tag version ${version}`, content, { text: "Tag", run });
  }

  #untag(tag) {
    const read = async () => (await this.#tagged()).get(tag);
    const check = relyOn(`The tag ${tag}`, read, taggedAmong(this.#versions).get(tag));
    confirm(`Remove the tag ${tag}?`, "Programs that ask for it will get an error.", "Remove tag", () =>
      this.#workspace.change(`Removed the tag ${tag}.`, "DELETE", ["tags", tag], { check }),
    );
  }

  #restore({ version, tags }) {
    const check = relyOn("The episode", () => this.#workspace.episode.version);
    const restore = (name, shown) =>
      this.#workspace.change(`Restored ${shown}.`, "POST", ["versions", name, "restore"], { check });
    const withHoldout = (act, tag) =>
      button("", `Restore it with the holdout of ${tag}`, () => act(() => restore(tag, tag)));
    const content = (act) => [
      h(
        "p",
        "A new version undoes all that later ones did, also to the holdout and the unlabelled images. ",
        "A change to those two alone is no version, and stays. Tags stay where they are.",
      ),
      tags.length > 0 && [
        h("p", "A tag can also put back the holdout that it was set with."),
        h(
          "div.choices",
          tags.map((tag) => withHoldout(act, tag)),
        ),
      ],
    ];
    const run = () => restore(version, `version ${version}`);
    ask(`Restore version ${version}?`, content, { text: "Restore", run, danger: true });
  }
}

/** The classes on which the versions differ most come first. */
function comparison(scores) {
  const recalls = scores.map(
    ({ classes }) => new Map(classes.filter(({ images }) => images).map(({ label, recall }) => [label, recall])),
  );
  const labels = [...new Set(recalls.flatMap((each) => [...each.keys()]))];
  const across = (label) => recalls.map((each) => each.get(label));
  const gap = (label) => Math.max(...across(label)) - Math.min(...across(label)) || 0;
  const row = (title, value) =>
    scores.some((score) => value(score) != null) && [title, ...scores.map((score) => percent(value(score)))];
  const rows = [
    [h("strong", "Right"), ...scores.map(({ accuracy }) => h("strong", percent(accuracy)))],
    ["Most likely", ...scores.map(({ interval }) => interval?.map(percent).join(" to ") ?? "–")],
    row("Unknown", ({ unknown }) => unknown),
    row("Average precision", ({ ap50 }) => ap50),
    row("Missed", ({ missed }) => missed),
    row("False alarms", ({ false_alarms: alarms }) => alarms),
    ...labels
      .sort((one, other) => gap(other) - gap(one))
      .slice(0, MOST_CLASSES)
      .map((label) => [h("bdi.muted", label), ...across(label).map(percent)]),
  ];
  return table(
    "Versions side by side",
    ["On the holdout", ...scores.map(({ version }) => `Version ${version}`)],
    rows.filter(Boolean),
  );
}
