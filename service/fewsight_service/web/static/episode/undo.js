// The changes made on this page that can be taken back, the last first.

/** A step is {text, ...}. One with a `version` made that version, and restoring the one before undoes it. */
export class UndoStack {
  #steps = [];
  #version;

  constructor(version) {
    this.#version = version;
  }

  get last() {
    return this.#steps.at(-1);
  }

  push(step) {
    if (step.version) {
      this.reach(step.version - 1);
      this.#version = step.version;
    }
    this.#steps.push(step);
  }

  /** The last step has been undone, which has made `version` if it was a restore. */
  pop(version) {
    if (this.#steps.pop()?.version) this.#version = version;
  }

  /** Going back past a version that no step made would take away what was done elsewhere. */
  reach(version) {
    if (version !== this.#version) this.#steps.splice(0, this.#steps.findLastIndex((step) => step.version) + 1);
    this.#version = version;
  }

  clear() {
    this.#steps = [];
  }
}
