// The device's camera, as a video and as single frames.

import { h } from "../ui/dom.js";

const LONGEST_SIDE = 1280;
const QUALITY = 0.9;
const REFUSALS = {
  NotAllowedError: "The browser was not allowed to use the camera. Allow it in this site's settings, and try again.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera can't be read. Another program may be using it.",
};

/** Browsers give a camera only to a secure context. */
export const whyForbidden = () =>
  !navigator.mediaDevices &&
  `Browsers allow a camera only over HTTPS or at localhost, and this page came over plain HTTP from ${location.host}. ` +
    "Put the service behind HTTPS, or forward its port to this machine and open it at localhost. " +
    "On a phone, Choose files can still take a photo.";

export class Camera {
  video = h("video", { muted: true, playsInline: true, "aria-label": "The camera's view" });
  #starts = 0;

  get #track() {
    return this.video.srcObject?.getVideoTracks()[0];
  }

  get isOn() {
    return this.#track?.readyState === "live";
  }

  get deviceId() {
    return this.#track?.getSettings().deviceId;
  }

  /** By default a phone's rear camera. Resolves to every camera's [id, name]. `onEnded` is for when it is unplugged. */
  async start(deviceId, onEnded) {
    this.stop();
    const start = this.#starts;
    const which = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
    const stream = await navigator.mediaDevices
      .getUserMedia({ video: { ...which, width: { ideal: LONGEST_SIDE } } })
      .catch((error) => Promise.reject(new Error(REFUSALS[error.name] ?? `The camera didn't start. ${error.message}`)));
    if (start !== this.#starts) return stream.getTracks().forEach((track) => track.stop()) ?? [];
    this.video.srcObject = stream;
    this.#track.onended = onEnded;
    await this.video.play();
    const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
    return cameras.map(({ deviceId: id, label }, place) => [id, label || `Camera ${place + 1}`]);
  }

  /** Also ends a start that is still waiting for permission. */
  stop() {
    this.#starts++;
    this.#track?.stop();
    this.video.srcObject = null;
  }

  /** Resolves to what it sees now, as a JPEG. */
  frame() {
    const { videoWidth: width, videoHeight: height } = this.video;
    const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
    const canvas = h("canvas", { width: Math.round(scale * width), height: Math.round(scale * height) });
    canvas.getContext("2d").drawImage(this.video, 0, 0, canvas.width, canvas.height);
    return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", QUALITY));
  }
}
