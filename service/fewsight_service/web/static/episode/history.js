// What Undo takes back next. The service keeps each change under its name, and undoes it exactly or not at all.
// This adds the words for those changes, and the actions that the service doesn't have yet or never hears of.

const MOST_KEPT = 100;

/**
 * An entry is {text, at, name, detail}. One without a `name` happened only on this page. The workspace sends "undone",
 * with the entry's `detail`, once it has been taken back.
 */
export class History {
  #workspace;
  #entries;
  #pending = new Set(); // changes that are on their way
  #claimed = new Set(); // those whose undo is
  #unanswered = null; // one whose undo may or may not have been made

  constructor(workspace) {
    this.#workspace = workspace;
    this.#entries = workspace.memory.changes;
  }

  /** An entry, or {text, upload} for an upload that has yet to land, or nothing. */
  get next() {
    const newest = this.#entries.findLast((entry) => !this.#claimed.has(entry));
    const upload = this.#workspace.uploads.all.findLast(({ isUnderWay }) => isUnderWay);
    if (upload?.note.at > (newest?.at ?? 0)) return { text: `Adding ${upload.note.title}…`, upload };
    if (this.#unanswered) return this.#unanswered;
    if (!newest?.name || this.#pending.has(newest) || this.#claimed.size) return newest;
    return this.#entries.find(({ name }) => name && name === this.#workspace.episode.undo_name);
  }

  isPending(entry) {
    return this.#pending.has(entry);
  }

  add(given) {
    const entry = { ...given, at: Date.now() };
    this.#unanswered = null;
    this.#keep([...this.#entries.filter(({ name }) => !name || name !== entry.name), entry]);
    return entry;
  }

  /** Adds a change as soon as the user asks for it, so that an undo which follows at once is of this one. */
  async follow(given, sending) {
    this.#pending.add(this.add(given));
    const entry = this.#entries.at(-1);
    this.#workspace.tell();
    try {
      const episode = await sending;
      if (episode.undo_name !== entry.name) this.#drop(entry); // it changed nothing
      return episode;
    } catch (error) {
      if (!error.isTemporary) this.#drop(entry);
      throw error;
    } finally {
      this.#pending.delete(entry);
      this.#workspace.tell();
    }
  }

  /** `send(name)` has the service undo that change. */
  async undo(send) {
    const entry = this.next;
    if (entry?.upload) return entry.upload.stop();
    if (!entry && this.#claimed.size) return;
    if (!entry) throw this.#entries.length ? tooLate(this.#entries.at(-1)) : new Error("There is nothing to undo.");
    const mayBeUnmade = this.#pending.has(entry) || entry === this.#unanswered;
    this.#claimed.add(entry);
    this.#unanswered = null;
    try {
      if (entry.name) await send(entry.name);
      this.#drop(entry);
      this.#workspace.tell("undone", entry.detail);
    } catch (error) {
      if (error.isTemporary) {
        if (!(this.#unanswered?.at > entry.at) && this.#entries.at(-1).at <= entry.at) this.#unanswered = entry;
        throw new Error(`“${entry.text}” has not been undone yet. ${error.message}`);
      }
      if (error.code !== "nothing_to_undo") throw error.code === "not_the_last_change" ? tooLate(entry) : error;
      const wasRefused = !this.#entries.includes(entry);
      this.#drop(entry);
      if (!wasRefused) throw mayBeUnmade ? neverMade(entry) : tooLate(entry);
    } finally {
      this.#claimed.delete(entry);
      this.#workspace.tell();
    }
  }

  #drop(entry) {
    this.#keep(this.#entries.filter((each) => each !== entry));
  }

  #keep(entries) {
    this.#entries = entries.slice(-MOST_KEPT);
    this.#workspace.memory.changes = this.#entries.filter(({ name }) => name);
  }
}

const tooLate = ({ text }) =>
  new Error(`“${text}” can't be undone: the episode was changed elsewhere since, or it is too many changes ago.`);

const neverMade = ({ text }) =>
  new Error(`Nothing was undone. “${text}” never reached the service, or the episode was changed elsewhere since.`);
