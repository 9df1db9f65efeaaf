// The chimes. A browser plays nothing until the page has been touched, so the button says when that is so.

import { byId } from "../shared/elements.js";
import { site } from "./coordinator.js";

const CHIMES_HZ = { alert: [660, 880], crowd: [880, 660, 880, 660, 880], lost: [440, 330, 220] };
const NOTE_S = 0.18;
const VOLUME = 0.25;

export const audio = new AudioContext();
let muted = false; // not remembered: the next shift must not inherit a silent console

export function chime(name) {
  if (muted || audio.state !== "running" || site?.status.commissioning) return;
  CHIMES_HZ[name].forEach((frequency, index) => {
    const at = audio.currentTime + index * NOTE_S;
    const [tone, level] = [new OscillatorNode(audio, { frequency }), new GainNode(audio)];
    level.gain.setValueAtTime(VOLUME, at).exponentialRampToValueAtTime(VOLUME / 100, at + 2 * NOTE_S);
    tone.connect(level).connect(audio.destination);
    tone.start(at);
    tone.stop(at + 2 * NOTE_S);
  });
}

function showSound() {
  const blocked = audio.state !== "running";
  byId("sound").textContent = blocked ? "Sound blocked: click to allow" : muted ? "Sound off" : "Sound on";
  byId("sound").classList.toggle("wanting", blocked || muted);
}

export function startSound() {
  audio.onstatechange = showSound;
  for (const gesture of ["click", "keydown"]) addEventListener(gesture, () => audio.resume());
  byId("sound").onclick = () => {
    muted = !muted && audio.state === "running";
    chime("alert");
    showSound();
  };
  showSound();
}
