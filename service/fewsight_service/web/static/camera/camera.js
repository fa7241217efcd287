// Teaching from a camera, and its live answers. The service stores only the frames that a button takes.

import { pause } from "../api/requests.js";
import { headline } from "../classify/answer.js";
import { adding } from "../episode/edits.js";
import { askClass } from "../episode/naming.js";
import { button, card, checkbox, fill, h, refill, select, styled } from "../ui/dom.js";
import { count } from "../ui/phrases.js";
import { heatLayer, outline, outlines, WHOLE } from "../ui/picture.js";
import { failure, Status, working } from "../ui/status.js";
import { Camera, whyForbidden } from "./device.js";
import { Recorder } from "./recorder.js";

const SHORTEST_ROUND = 0.2; // seconds, from one live query to the next
const AFTER_AN_ERROR = 2;

export class CameraPanel {
  #workspace;
  #camera = new Camera();
  #recorder;
  #status = new Status();
  #marks = h("span.layer");
  #picture = h("span.picture.large", h("span.sheet", this.#camera.video, this.#marks));
  #answer = h("section.live-answer", { "aria-label": "Live answer" });
  #buttons = h("div.choices.of-classes");
  #others = h("div.choices.others");
  #taking = h("p.muted", { role: "status" });
  #batches = h("div.status"); // the frames that are being sent, or have failed to be
  #controls = h("div.actions.options");
  #stage;
  #cameras = [];
  #named = []; // classes that have no frames yet
  #heat;
  #wasTaking = false;
  #live = new AbortController();

  constructor({ workspace, signal }) {
    this.#workspace = workspace;
    this.#heat = Boolean(workspace.episode.normal);
    const { video } = this.#camera;
    video.onresize = () => styled(this.#picture, { "--ratio": video.videoWidth / video.videoHeight });
    this.#recorder = new Recorder(this.#camera, {
      onChange: () => this.#drawTaking(),
      onTaken: (target, blobs) => this.#add(target, blobs),
      signal,
    });
    const side = h("div", this.#answer, this.#taking, this.#buttons, this.#others, this.#batches);
    this.#stage = h("section.stage.frames", { hidden: true }, h("figure", this.#picture), side);
    const hint = "Teach by showing things to a camera, and see answers as you move them. Live frames are not stored.";
    this.element = card("Camera", hint, this.#stage, this.#status.element, this.#controls);
    signal.addEventListener("abort", () => this.leave());
  }

  update() {
    const forbidden = whyForbidden();
    if (forbidden) return fill(this.#controls, h("p.warning", forbidden));
    const { isOn, deviceId } = this.#camera;
    const { task } = this.#workspace.episode;
    this.#stage.hidden = !isOn && !this.#batches.children.length;
    refill(this.#controls, () => [
      isOn
        ? button("", "Stop the camera", () => this.leave(), { "data-key": "switch" })
        : button("primary", "Start the camera", () => this.#start(), { "data-key": "switch" }),
      isOn && this.#cameras.length > 1 && select("Camera", this.#cameras, deviceId, (id) => this.#start(id)),
      isOn && task !== "objects" && checkbox("Heat map", this.#heat, (shown) => (this.#heat = shown)),
    ]);
    if (!this.#recorder.taking) this.#drawButtons();
    this.#drawTaking();
  }

  /** The camera is on only while its tab is shown. */
  leave() {
    this.#recorder.release();
    this.#live.abort();
    this.#camera.stop();
    this.update();
  }

  #start(deviceId) {
    this.#live.abort();
    this.#status.attempt(async () => {
      this.#status.progress("Waiting for the camera…");
      try {
        this.#cameras = await this.#camera.start(deviceId, () => this.leave());
      } finally {
        this.update();
      }
      this.#answerLive((this.#live = new AbortController()).signal);
    });
  }

  /** One query at a time, so a slow service is never flooded, and each answer is about a recent frame. */
  async #answerLive(signal) {
    while (this.#camera.isOn && !signal.aborted) {
      const round = pause(SHORTEST_ROUND, signal);
      try {
        if (!document.hidden) this.#showAnswer(await this.#ask(signal));
      } catch (error) {
        fill(this.#marks);
        fill(this.#answer, !signal.aborted && failure(error));
        await pause(AFTER_AN_ERROR, signal);
      }
      await round;
    }
  }

  async #ask(signal) {
    const { episode, batch } = this.#workspace;
    const body = episode.class_count > 0 && (await this.#camera.frame());
    const regions = this.#heat && episode.task !== "objects";
    const query = { activity: false, top_k: 1, regions, max_error: batch.maxError };
    return body && (await this.#workspace.request("POST", ["classify"], { body, query, signal })).predictions[0];
  }

  #showAnswer(prediction) {
    const { episode } = this.#workspace;
    if (!prediction) return fill(this.#marks) && fill(this.#answer, h("p", "Teach a class, and answers appear here."));
    const heat =
      prediction.heatmap?.length > 0 && outline("part", episode.crop ?? WHOLE, heatLayer(prediction.heatmap));
    fill(this.#marks, heat, outlines(prediction));
    const isLeft = prediction.accepted === false && !prediction.objects;
    fill(this.#answer, headline(prediction, episode), isLeft && h("span.badge.warn", "For a person"));
  }

  #drawButtons() {
    const workspace = this.#workspace;
    const { episode, labels } = workspace;
    const hold = (text, target, most, note) => {
      const properties = { ...this.#recorder.trigger(target, most), "data-key": `hold/${text}`, title: text };
      return button("hold", [h("bdi", text), note && h("span.muted", note)], null, properties);
    };
    const sizes = new Map(episode.classes.map(({ label, support }) => [label, support.length]));
    const ofClass = (label) => hold(label, { role: "support", label }, undefined, String(sizes.get(label) ?? 0));
    const name = async () => {
      const label = await askClass(workspace, "A new class", { text: "Add", run: (given) => given });
      if (label) this.#named.push(label);
      this.#drawButtons();
    };
    const teaches = episode.task !== "objects";
    this.#named = this.#named.filter((label) => !labels.includes(label));
    refill(this.#buttons, () => teaches && [...new Set([...workspace.knownLabels, ...this.#named])].map(ofClass));
    refill(this.#others, () => [
      teaches && button("", "New class…", name),
      teaches && labels.length > 0 && hold("None of the classes", { role: "reject" }),
      hold("Keep a frame, to label it later", { role: "pool" }, 1),
    ]);
  }

  #drawTaking() {
    const { taking } = this.#recorder;
    const hint =
      this.#workspace.episode.task === "objects"
        ? "Keep some frames, and then draw their boxes under Label."
        : "Hold a class's button while you turn and move the thing.";
    this.#picture.classList.toggle("taking", Boolean(taking));
    fill(this.#taking, taking ? `${count(taking.frames.length, "frame")} taken…` : hint);
    if (!taking && this.#wasTaking) this.#drawButtons();
    this.#wasTaking = Boolean(taking);
  }

  /** One hold is one change. If it fails, its frames wait for another try. */
  #add({ role, label }, blobs) {
    const stamp = new Date().toISOString().slice(0, 19).replaceAll(/\D/g, "");
    const files = blobs.map((blob, place) => ({ name: `camera-${stamp}-${place + 1}.jpg`, blob }));
    const [send, frames] = [adding(this.#workspace, files, role, label), count(files.length, "frame")];
    const row = this.#batches.appendChild(h("div"));
    const discard = () => row.remove();
    const attempt = () => {
      fill(row, working(`Adding ${frames}…`));
      send().then(discard, ({ message }) => {
        const actions = [button("", "Try again", attempt), button("", "Discard", discard)];
        fill(row, failure({ message: `${frames} could not be added. ${message}` }, ...actions));
      });
    };
    attempt();
  }
}
