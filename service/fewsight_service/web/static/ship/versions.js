// The kept versions: compared on the holdout, restored and tagged.

import { ask, askText, confirm } from "../ui/dialog.js";
import { button, card, h, refill, table } from "../ui/dom.js";
import { Status } from "../ui/status.js";
import { count, moment, percent } from "../ui/phrases.js";

const MOST_CLASSES = 50;

export class Versions {
  #workspace;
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

  constructor(workspace) {
    this.#workspace = workspace;
  }

  show(versions) {
    const [latest, ...past] = versions;
    const usable = (each) => each?.image_count > 0;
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
        action("Tag", () => this.#tag(version, versions)),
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

  #tag(version, versions) {
    const { etag: seen, holdout_count: heldOut } = this.#workspace.episode;
    const tags = versions.flatMap((each) => each.tags);
    const run = (tag) => {
      if (!/^[A-Za-z][A-Za-z0-9._-]{0,63}$/.test(tag))
        throw new Error("A tag begins with a letter, and has up to 64 letters, digits, dots, dashes or underscores.");
      return this.#workspace.change("PUT", ["tags", tag], { json: { version }, seen });
    };
    const pinned = heldOut
      ? `It keeps today's holdout of ${count(heldOut, "image")} for its promises, until you set it again.`
      : "There is no holdout for it to keep, so its promises will follow whatever holdout you add.";
    const hint = `If the tag is in use, it moves here, and its callers get this version at once. ${pinned}`;
    askText(`Tag version ${version}`, {
      hint,
      label: "Tag",
      text: "Tag",
      value: tags[0] ?? "production",
      suggestions: tags,
      run,
    });
  }

  #untag(tag) {
    const { etag: seen } = this.#workspace.episode;
    confirm(`Remove the tag ${tag}?`, "Programs that ask for it will get an error.", "Remove tag", () =>
      this.#workspace.change("DELETE", ["tags", tag], { seen }),
    );
  }

  #restore({ version, tags }) {
    const { etag: seen } = this.#workspace.episode;
    const restore = (name, shown) =>
      this.#workspace.edit(`Restored ${shown}.`, "POST", ["versions", name, "restore"], { seen });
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
    row("Average precision", ({ mean_ap50: precision }) => precision),
    row(scores.some(({ objects }) => objects) ? "Not found" : "Defects missed", ({ missed }) => missed),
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
