// Takes frames for as long as a button is held.

const PERIOD = 300; // milliseconds
export const MOST_FRAMES = 30;
const KEYS = [" ", "Enter"];

export class Recorder {
  /** While a button is held: {target, frames}. */
  taking = null;
  #camera;
  #onChange;
  #onTaken;
  #timer;

  /** `onTaken(target, blobs)` is called on release. It listens on the window, since a button may be drawn anew. */
  constructor(camera, { onChange, onTaken, signal }) {
    [this.#camera, this.#onChange, this.#onTaken] = [camera, onChange, onTaken];
    for (const kind of ["pointerup", "blur"]) addEventListener(kind, () => this.release(), { signal });
    addEventListener("pointercancel", () => this.release({ keep: false }), { signal }); // the touch was to scroll
    addEventListener("keyup", ({ key }) => KEYS.includes(key) && this.release(), { signal });
  }

  /** The properties of a button that takes up to `most` frames for that target. */
  trigger(target, most = MOST_FRAMES) {
    const onkeydown = (event) => {
      if (!KEYS.includes(event.key)) return;
      event.preventDefault();
      if (!event.repeat) this.#hold(target, most);
    };
    const onpointerdown = ({ button }) => button === 0 && this.#hold(target, most);
    return { onkeydown, onpointerdown, oncontextmenu: (event) => event.preventDefault() };
  }

  async release({ keep = true } = {}) {
    const { taking } = this;
    if (!taking) return;
    clearInterval(this.#timer);
    this.taking = null;
    this.#onChange();
    const blobs = (await Promise.all(taking.frames)).filter(Boolean);
    if (keep && blobs.length) this.#onTaken(taking.target, blobs);
  }

  #hold(target, most) {
    if (this.taking || !this.#camera.isOn) return;
    const { frames } = (this.taking = { target, frames: [] });
    const take = () => {
      if (frames.length < most) frames.push(this.#camera.frame());
      this.#onChange();
    };
    take();
    this.#timer = setInterval(take, PERIOD);
  }
}
