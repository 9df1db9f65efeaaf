// Plays back everybody's paths around an alert, over its picture.

import { colour, kindColour, loadImage, Pen } from "./draw.js";
import { button, duration, el } from "./elements.js";

const TAIL_S = 4; // of a bystander's path; the alert's own person leaves all of theirs
const SPEEDS = [1, 4];

/** Return where somebody is at a time, as [x, y, width, height], or null. Points are [t, x, y, width, height]. */
function figureAt(points, t_s) {
  const next = points.findIndex(([at_s]) => at_s >= t_s);
  if (next < 0 || t_s < points[0][0]) return null;
  const [from, to] = [points[next - 1] ?? points[next], points[next]];
  const share = (t_s - from[0]) / (to[0] - from[0]) || 0;
  return from.slice(1).map((value, at) => value + share * (to[at + 1] - value));
}

function drawMoment(pen, paths, t_s, tint) {
  for (const { own, points } of paths.toSorted((a, b) => a.own - b.own)) {
    const figure = figureAt(points, t_s);
    if (!figure && !(own && t_s > points[0][0])) continue;
    const tailStart = !own && figureAt(points, t_s - TAIL_S);
    const passed = points.filter(([at_s]) => at_s <= t_s && (own || at_s > t_s - TAIL_S)).map((point) => point.slice(1));
    const trail = [tailStart, ...passed, figure].filter(Boolean).map(pen.place, pen);
    const style = own ? tint : colour("path");
    pen.line(trail, colour("ground"), own ? 5 : 3);
    pen.line(trail, style, own ? 2.5 : 1.2);
    if (!figure) continue;
    const [x, y, width, height] = figure;
    pen.box([x - width / 2, y - height, x + width / 2, y], style, own ? 2.5 : 1);
  }
}

/** `view` is the camera's, with the alert's picture. `when` puts a moment into words. */
export function playback(alert, { since_s, until_s, paths }, view, when) {
  if (!paths.length) return el("p.quiet", "No paths are stored for this time: nobody was seen, or retention has deleted them.");
  const slider = Object.assign(el("input"), { type: "range", min: 0, max: until_s - since_s, step: "any", ariaLabel: "Time" });
  const [canvas, time] = [el("canvas"), el("time")];
  let [image, speed, lastMs] = [null, 0, 0];

  function paint() {
    if (!canvas.clientWidth) return;
    const [pen, t_s] = [new Pen(canvas, view), since_s + slider.valueAsNumber];
    if (image) pen.picture(image, 0.35);
    else pen.floor();
    drawMoment(pen, paths, t_s, kindColour(alert.kind));
    const after_s = Math.round(t_s - alert.raised_s);
    const relative = after_s ? `${duration(Math.abs(after_s))} ${after_s < 0 ? "before" : "after"} the alert` : "the alert";
    time.textContent = `${when(t_s)} · ${relative}`;
  }

  function step(nowMs) {
    if (!speed || !canvas.isConnected) return;
    slider.valueAsNumber += (speed * Math.max(0, nowMs - lastMs)) / 1000;
    lastMs = nowMs;
    paint();
    if (isAtEnd()) play(0);
    else requestAnimationFrame(step);
  }

  function play(wanted) {
    if (wanted && !speed) {
      if (isAtEnd() || !slider.touched) slider.valueAsNumber = 0;
      [lastMs, slider.touched] = [performance.now(), true];
      requestAnimationFrame(step);
    }
    speed = wanted;
    buttons.forEach((each, at) => (each.ariaPressed = SPEEDS[at] === speed));
  }

  const isAtEnd = () => slider.valueAsNumber > until_s - since_s - 0.01;
  const buttons = SPEEDS.map((each) => button(() => play(each === speed ? 0 : each), each > 1 ? `${each}×` : "Play"));
  slider.valueAsNumber = alert.raised_s - since_s;
  slider.oninput = () => ((slider.touched = true), paint());
  canvas.style.aspectRatio = `${view.bounds[2]} / ${view.bounds[3]}`;
  new ResizeObserver(paint).observe(canvas);
  if (view.image) loadImage(view.image).then((loaded) => ((image = loaded), paint()));
  return el("div.playback", canvas, el("div.chips", ...buttons, slider), el("p.quiet", time));
}
