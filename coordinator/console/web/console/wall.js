// The wall of cameras: picture, trails, measures and health.

import { colour, frameOf, kindColour, Pen } from "../shared/draw.js";
import { byId, el, fill, link, spoken } from "../shared/elements.js";
import { againstLimit, crossingWords, densityWords, levelBadge, peopleWords, speedWords } from "../shared/measures.js";
import { cameraUrl, site, snapshot } from "./coordinator.js";
import { alertsByCamera } from "./overview.js";

const PICTURE_EVERY_MS = 2000;
const PICTURES_AT_ONCE = 2; // of a browser's six connections, so that an action never waits for one
export const FEW_CAMERAS = 6; // up to here, the tiles are large
const TILE_PLACES = 2; // the camera's page has all

const tiles = new Map(); // by camera
const tileWatcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) target.tile.setVisible(isIntersecting);
  fetchPictures();
});

class Tile {
  visible = false;
  fetching = false;
  askedMs = -Infinity;
  #picture = null;
  #canvas = el("canvas");
  #count = el("span.count");
  #measures = el("p.tile-measures");
  #health = el("span.health");

  constructor(name, label) {
    this.name = name;
    const caption = el("div", el("strong", label), this.#count);
    this.element = link(cameraUrl(name), this.#canvas, this.#health, caption, this.#measures);
    Object.assign(this.element, { className: "tile", title: label, tile: this });
    tileWatcher.observe(this.element);
  }

  /** `alert` is the camera's worst one, if any. `measures` are those of its view, and then of its places. */
  show(camera, alert, [view, ...places]) {
    this.camera = camera;
    this.element.dataset.state = camera.state;
    this.element.style.setProperty("--kind", alert ? kindColour(alert.kind) : "");
    const health = camera.state === "watching" ? alert && spoken(alert.kind) : camera.state;
    fill(this.#health, [health], (words) => words);
    fill(this.#count, [view.people !== null && peopleWords(view)], (words) => words);
    fill(this.#measures, [view, places], () => tileMeasures(view, places));
    if (camera.state === "offline" || !site.pictures) this.#picture = null;
    if (!this.#picture) this.#paint(); // Over a picture, the trails are those of the same moment.
  }

  setVisible(visible) {
    [this.visible, this.#picture, this.askedMs] = [visible, null, -Infinity];
    this.#paint();
  }

  async refresh() {
    [this.fetching, this.askedMs] = [true, performance.now()];
    const picture = await snapshot(this.name);
    this.#picture?.close();
    [this.fetching, this.#picture] = [false, picture];
    this.#paint();
  }

  #paint() {
    if (!this.visible) return;
    const pen = new Pen(this.#canvas, frameOf(this.camera.size));
    if (this.#picture) pen.picture(this.#picture, 0.8);
    drawTrails(pen, this.name);
  }
}

/** The view's level, density and speed; then the zones and lines that are nearest to their limits. */
function tileMeasures(view, places) {
  const brief = ({ place, level, people, capacity, crossed_in, crossed_out, flow_per_m_min, flow_limit, estimate }) =>
    el(
      "span.tile-place",
      el("span", place),
      level && levelBadge(level),
      people !== null && againstLimit(people, capacity, estimate ? "≈ " : ""),
      crossed_in !== null && el("span", crossingWords(crossed_in, crossed_out)),
      flow_per_m_min !== null && againstLimit(Math.round(flow_per_m_min), flow_limit, "", " /m/min"),
    );
  const load = (each) => (each.capacity ? each.people / each.capacity : each.flow_per_m_min / (each.flow_limit ?? 1));
  const known = places.filter((each) => each.people !== null || each.crossed_in !== null);
  return [
    view.level && levelBadge(view.level),
    view.density_per_m2 !== null && el("span", densityWords(view.density_per_m2)),
    view.speed_mps !== null && el("span", speedWords(view.speed_mps)),
    ...known.sort((a, b) => load(b) - load(a)).slice(0, TILE_PLACES).map(brief),
  ];
}

export function drawTrails(pen, name) {
  for (const trail of site.trails[name] ?? []) {
    const points = trail.map(pen.place, pen);
    for (const [style, width] of [[colour("ground"), 3.5], [colour("path"), 1.5]]) {
      pen.line(points, style, width);
      for (const end of points.slice(-1)) pen.ring(end, 1.5, style, width + 1);
    }
  }
}

export function showWall() {
  const { cameras } = site.status;
  fill(byId("wall"), cameras.map(({ name, label }) => [name, label]), (names) => {
    tileWatcher.disconnect();
    tiles.clear();
    return names.map(([name, label]) => tiles.set(name, new Tile(name, label)).get(name).element);
  });
  byId("wall").classList.toggle("few", cameras.length <= FEW_CAMERAS);
  const worst = alertsByCamera();
  const measures = Map.groupBy(site.measures.places, (measure) => measure.camera);
  for (const camera of cameras) {
    tiles.get(camera.name).show(camera, worst.get(camera.name)?.alert, measures.get(camera.name));
  }
  fetchPictures();
}

/** Ask for the pictures that are in sight and have waited longest. */
function fetchPictures() {
  if (!site.pictures || document.hidden) return;
  const all = [...tiles.values()];
  const isDue = (tile) => tile.visible && !tile.fetching && performance.now() - tile.askedMs > PICTURE_EVERY_MS;
  const due = all.filter((tile) => isDue(tile) && tile.camera.state !== "offline");
  const free = PICTURES_AT_ONCE - all.filter((tile) => tile.fetching).length;
  for (const tile of due.sort((a, b) => a.askedMs - b.askedMs).slice(0, free)) tile.refresh().then(fetchPictures);
}
