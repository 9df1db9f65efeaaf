// Draws paths and alerts over a camera's picture, or over a plain floor.
//
// Places are in the input's own units. Colours come from style.css.

import { el } from "./elements.js";

const FLOOR_MARGIN = 0.08; // of the canvas on each side, so that paths stay clear of the edge and the scale
const LEAST_FLOOR = 2; // units across, or one person standing still would be magnified without limit
const GRID_PX = 32; // the least distance between grid lines
const BOX_MARGIN_PX = 4;
export const REACH_PX = 14; // a pointer this near to a path points at it
const UNKNOWN_SIZE = [640, 480]; // of a camera that has never sent a picture

const palette = getComputedStyle(document.documentElement);
export const colour = (name) => palette.getPropertyValue(`--${name}`);
export const kindColour = (kind) => colour(`kind-${kind}`) || colour("kind-anomalous");
const spotOf = (alert) => (alert.x === null || alert.y === null ? [] : [[alert.x, alert.y]]);

/** Describe a camera for drawing. `image` is a URL or null. Without a `size`, the view spans all that is drawn. */
export function makeView({ size, in_metres, paths, zones = {}, lines = {} }, image, alerts) {
  const framed = size && !in_metres;
  const drawn = [...paths, ...Object.values(zones), ...Object.values(lines)];
  const bounds = framed ? [0, 0, ...size] : boundsOf([...drawn, ...alerts.flatMap((a) => [a.path, spotOf(a)])]);
  return { in_metres, image, paths, bounds, margin: framed ? 0 : FLOOR_MARGIN };
}

export const frameOf = (size) => makeView({ size: size ?? UNKNOWN_SIZE, paths: [] }, null, []);

function boundsOf(paths) {
  let [x0, y0, x1, y1] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const path of paths) {
    for (const [x, y] of path) [x0, y0, x1, y1] = [Math.min(x0, x), Math.min(y0, y), Math.max(x1, x), Math.max(y1, y)];
  }
  if (x0 > x1) return [0, 0, LEAST_FLOOR, LEAST_FLOOR];
  const grow = Math.max(0, LEAST_FLOOR - Math.max(x1 - x0, y1 - y0)) / 2;
  return [x0 - grow, y0 - grow, x1 + grow, y1 + grow];
}

/** Draws a view on one canvas, centred and undistorted, in CSS pixels. */
export class Pen {
  constructor(canvas, view) {
    const [x0, y0, x1, y1] = view.bounds;
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    this.view = view;
    this.centre = [(x0 + x1) / 2, (y0 + y1) / 2];
    this.scale = (1 - 2 * view.margin) * Math.min(this.width / (x1 - x0), this.height / (y1 - y0));
    [canvas.width, canvas.height] = [this.width * devicePixelRatio, this.height * devicePixelRatio];
    this.ink = canvas.getContext("2d");
    this.ink.scale(devicePixelRatio, devicePixelRatio);
    this.ink.lineJoin = this.ink.lineCap = "round";
  }

  // Done here, not by the canvas's transform: its single precision would lose half a metre of a map coordinate.
  place([x, y]) {
    const down = this.view.in_metres ? this.centre[1] - y : y - this.centre[1];
    return [this.width / 2 + (x - this.centre[0]) * this.scale, this.height / 2 + down * this.scale];
  }

  /** It fills the view's `frame`, if the view is only a part of that, or else the view. */
  picture(image, brightness) {
    const [x0, y0, x1, y1] = this.view.frame ?? this.view.bounds;
    const [[left, top], [right, bottom]] = [this.place([x0, y0]), this.place([x1, y1])];
    this.ink.globalAlpha = brightness;
    this.ink.drawImage(image, left, top, right - left, bottom - top);
    this.ink.globalAlpha = 1;
  }

  /** A grid on round coordinates, and a bar as long as one square. */
  floor() {
    const power = 10 ** Math.floor(Math.log10(Math.max(1, GRID_PX / this.scale)));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power * this.scale >= GRID_PX);
    const gap = step * this.scale;
    const [x0, y0] = this.place(this.centre.map((value) => Math.round(value / step) * step));
    for (let x = x0 % gap; x < this.width; x += gap) this.line([[x, 0], [x, this.height]], colour("grid"), 1);
    for (let y = y0 % gap; y < this.height; y += gap) this.line([[0, y], [this.width, y]], colour("grid"), 1);
    const base = this.height - 9;
    this.line([[12, base - 4], [12, base], [12 + gap, base], [12 + gap, base - 4]], colour("quiet"), 1.5);
    Object.assign(this.ink, { font: `12px ${colour("font")}`, fillStyle: colour("quiet") });
    this.ink.fillText(`${step.toLocaleString("en")} ${this.view.in_metres ? "m" : "px"}`, 19 + gap, base + 1);
  }

  /** The more paths there are, the fainter each, so that the busy routes still show. */
  usual(paths) {
    this.ink.globalAlpha = Math.min(0.7, 3 / Math.sqrt(paths.length));
    for (const path of paths) this.line(path.map(this.place, this), colour("path"), 1);
    this.ink.globalAlpha = 1;
  }

  /** The usual paths that are nearest to an alert's: dashed, with a dot where each ends. */
  nearest(paths) {
    for (const points of paths.map((path) => path.map(this.place, this))) {
      this.line(points, colour("ground"), 3.5);
      this.ink.setLineDash([5, 5]);
      this.line(points, colour("text"), 1.5);
      this.ink.setLineDash([]);
      this.ring(points.at(-1), 1.5, colour("text"), 3);
    }
  }

  /** A path, with a dot where it ends and a ring on the alert's spot. A bold one has a dark edge, and its box if any. */
  alert(alert, bold) {
    const [points, spot] = [alert.path, spotOf(alert)].map((path) => path.map(this.place, this));
    const strokes = bold ? [[colour("ground"), 5.5], [kindColour(alert.kind), 2.5]] : [[kindColour(alert.kind), 1.3]];
    for (const [style, width] of strokes) {
      this.line(points, style, width);
      for (const end of points.slice(-1)) this.ring(end, bold ? 2 : 1, style, width + 1);
      if (bold && alert.box) this.box(alert.box, style, width - 0.5, BOX_MARGIN_PX);
      else for (const centre of spot) this.ring(centre, bold ? 11 : 4, style, width);
    }
  }

  /** `margin` keeps the line off what is inside. */
  box([x0, y0, x1, y1], strokeStyle, lineWidth, margin = 0) {
    const [[left, a], [right, b]] = [this.place([x0, y0]), this.place([x1, y1])];
    Object.assign(this.ink, { strokeStyle, lineWidth });
    this.ink.strokeRect(left - margin, Math.min(a, b) - margin, right - left + 2 * margin, Math.abs(b - a) + 2 * margin);
  }

  line(points, strokeStyle, lineWidth) {
    Object.assign(this.ink, { strokeStyle, lineWidth }).beginPath();
    for (const [x, y] of points) this.ink.lineTo(x, y);
    this.ink.stroke();
  }

  /** A closed outline, lightly filled. */
  area(points, tint) {
    this.line([...points, points[0]], tint, 2);
    Object.assign(this.ink, { fillStyle: tint, globalAlpha: 0.2 }).fill();
    this.ink.globalAlpha = 1;
  }

  /** A line that counts people, with an arrow from its middle to the side that is "in": the right. */
  countingLine([[x0, y0], [x1, y1]], tint) {
    const length = Math.hypot(x1 - x0, y1 - y0);
    const [dx, dy] = [(x1 - x0) / length, (y1 - y0) / length];
    const at = (along, right) => [(x0 + x1) / 2 + along * dx - right * dy, (y0 + y1) / 2 + along * dy + right * dx];
    for (const [style, width] of [[colour("ground"), 5], [tint, 2.5]]) {
      this.line([[x0, y0], [x1, y1]], style, width);
      this.line([at(0, 0), at(0, 24), at(-6, 17), at(0, 24), at(6, 17)], style, width);
    }
    const [x, y] = at(0, 36);
    this.label([x - 15, y + 13], "in", tint);
  }

  /** A camera's zones and lines, with their names. */
  places({ zones, lines }) {
    for (const [tint, shapes, draw] of [[colour("zone"), zones, this.area], [colour("line"), lines, this.countingLine]]) {
      for (const [name, corners] of Object.entries(shapes)) {
        draw.call(this, corners.map(this.place, this), tint);
        this.label(this.place(corners[0]), name, tint);
      }
    }
  }

  /** Most of the way between two points, kept to its right so that the opposite arrow shows too. */
  arrow([x0, y0], [x1, y1], tint, width) {
    const [dx, dy] = [x1 - x0, y1 - y0];
    const at = (along, right) => [x0 + along * dx - right * dy, y0 + along * dy + right * dx];
    this.line([at(0.2, 0.12), at(0.8, 0.12), at(0.68, 0.04), at(0.8, 0.12), at(0.68, 0.2)], tint, width);
  }

  /** Text beside a point, kept on the canvas. */
  label([x, y], text, fillStyle) {
    this.ink.font = `600 13px ${colour("font")}`;
    Object.assign(this.ink, { strokeStyle: colour("ground"), lineWidth: 4, fillStyle });
    const corner = [Math.min(x + 9, this.width - this.ink.measureText(text).width - 4), Math.max(y - 9, 16)];
    this.ink.strokeText(text, ...corner);
    this.ink.fillText(text, ...corner);
  }

  ring([x, y], radius, strokeStyle, lineWidth) {
    Object.assign(this.ink, { strokeStyle, lineWidth }).beginPath();
    this.ink.arc(x, y, radius, 0, 2 * Math.PI);
    this.ink.stroke();
  }
}

function distanceToPath([x, y], points) {
  const distances = points.map(([x0, y0], index) => {
    const [x1, y1] = points[index + 1] ?? [x0, y0];
    const [dx, dy] = [x1 - x0, y1 - y0];
    const along = Math.min(1, Math.max(0, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy) || 0));
    return Math.hypot(x - x0 - along * dx, y - y0 - along * dy);
  });
  return Math.min(...distances);
}

/** A view and its alerts as an element. It holds pixels only while it is on or near the screen. */
export class Scene extends HTMLElement {
  #base = el("canvas");
  #top = el("canvas"); // the singled-out alert, which changes with every move of the pointer
  #watchers = [
    new IntersectionObserver((changes) => this.#paint(changes.at(-1).isIntersecting), { rootMargin: "400px" }),
    new ResizeObserver(() => this.#paint(this.#near)),
  ];
  #near = false;
  #pen = null;
  #alerts = [];
  #singled = null;
  #findNearest = null;
  #nearest = [];

  /** `label` says in words what is drawn. A view may have an `overlay`, which is called with the pen. */
  constructor(view, label) {
    super();
    Object.assign(this, { view, role: "img", ariaLabel: label });
    this.append(this.#base, this.#top);
  }

  connectedCallback() {
    for (const watcher of this.#watchers) watcher.observe(this);
  }

  disconnectedCallback() {
    for (const watcher of this.#watchers) watcher.disconnect();
  }

  show(alerts) {
    this.#alerts = alerts;
    this.#paint(this.#near);
  }

  /** Add the nearest usual paths. `find` returns them or a promise, and is called once the scene is in sight. */
  compare(find) {
    this.#findNearest = find;
  }

  /** Bring one alert to the front and fade the rest, or undo that with null. */
  single(alert) {
    this.#singled = alert;
    this.classList.toggle("singled", Boolean(alert));
    if (alert && this.#near) new Pen(this.#top, this.view).alert(alert, true);
    else this.#top.width = 0;
  }

  /** Return the alert under a pointer event, or null. */
  alertAt({ offsetX, offsetY }) {
    let [nearest, least] = [null, REACH_PX];
    for (const alert of this.#pen ? this.#alerts : []) {
      for (const path of [alert.path, spotOf(alert)]) {
        const distance = distanceToPath([offsetX, offsetY], path.map(this.#pen.place, this.#pen));
        if (distance < least) [nearest, least] = [alert, distance];
      }
    }
    return nearest;
  }

  async #paint(near) {
    this.#near = near;
    const image = near && this.view.image && (await loadImage(this.view.image));
    this.#pen = this.#near && this.clientWidth ? new Pen(this.#base, this.view) : null;
    this.toggleAttribute("drawn", Boolean(this.#pen));
    this.single(this.#singled);
    if (!this.#pen) {
      this.#base.width = 0;
      return;
    }
    if (image) this.#pen.picture(image, this.view.paths.length || this.view.overlay ? 0.6 : 0.9);
    else this.#pen.floor();
    this.#pen.usual(this.view.paths);
    this.view.overlay?.(this.#pen);
    this.#pen.nearest(this.#nearest);
    for (const alert of this.#alerts) this.#pen.alert(alert, this.#alerts.length === 1);
    if (this.#findNearest) this.#addNearest();
  }

  async #addNearest() {
    const find = this.#findNearest;
    this.#findNearest = null;
    this.#nearest = await find();
    if (!this.#nearest.length) return;
    this.append(el("small.nearest", "╌ nearest usual paths"));
    this.#paint(this.#near);
  }
}
customElements.define("camera-scene", Scene);

/** Resolve to the image, or to null if it is damaged: the paths are still worth drawing. */
export function loadImage(src) {
  return new Promise((resolve) => {
    const image = Object.assign(new Image(), { onload: () => resolve(image), onerror: () => resolve(null), src });
  });
}
