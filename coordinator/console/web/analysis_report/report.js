// The report page: a summary, the cameras, and the ranked alerts, with each card linked to its path.

import { alertCard, kindLabel } from "../shared/card.js";
import { drawPaperClusters, drawPlaceClusters, mannerChart, scoreChart } from "../shared/clusters.js";
import { makeView, Scene } from "../shared/draw.js";
import { button, byId, clock, counted, definitions, duration, el } from "../shared/elements.js";
import { crossingWords, placeCharts, placeName } from "../shared/measures.js";

const PAGE = 24; // cards added at a time
const FEW_CAMERAS = 4; // with more, each camera's measures and clusters are folded away at first

const jpegUrl = (base64) => (base64 ? `data:image/jpeg;base64,${base64}` : undefined);
const results = JSON.parse(byId("results").textContent);
const pictures = new Map(Object.entries(results.pictures));
const usualPaths = new Map(Object.entries(results.usual_paths));
const modelsOf = Map.groupBy(results.models, (model) => model.camera);
const ranked = results.alerts.toSorted((a, b) => b.score - a.score);
const alertsOf = Map.groupBy(ranked, (alert) => alert.camera);
const scenes = new Map(); // by camera
const cards = new Map(); // by alert, for those listed so far
let filter = {}; // the kind, the camera and the incident to list, if not all
let matching = []; // the alerts that pass the filter
let chosen = null; // the alert that was clicked last
let lit = null; // the alert under the pointer, or else the chosen one

function summarise() {
  const { cameras } = results;
  const total = (field) => cameras.reduce((sum, camera) => sum + camera[field], 0);
  const alerts = ranked.length ? counted(ranked.length, "alert") : "No alerts";
  byId("headline").append(`${alerts} from ${counted(cameras.length, "camera")}`);
  byId("figures").append(
    ...definitions({
      "Time analysed": duration(total("duration_s")),
      "People followed": total("people").toLocaleString("en"),
      "Cameras with alerts": `${alertsOf.size} of ${cameras.length}`,
    }),
  );
  byId("method").append(`Judged by ${results.method}`);
  for (const [className, what, affected] of [
    ["error", "Not read to the end", cameras.filter((camera) => camera.error)],
    ["note", "Not fully judged", cameras.filter((camera) => camera.notes.length)],
  ]) {
    const names = affected.map((camera) => camera.name).join(", ");
    if (names) byId("warnings").append(el(`p.${className}`, el("strong", `${what}: `), names));
  }
  const spreading = results.alerts.filter((alert) => alert.spread);
  for (const [incident, alerts] of Map.groupBy(spreading, (alert) => alert.incident)) {
    const kinds = [...new Set(alerts.map((alert) => alert.kind))].map(kindLabel);
    const start = clock(Math.min(...alerts.map((alert) => alert.start_s)));
    const words = el("span", el("strong", `One incident, from ${start}: `), alerts[0].spread);
    const listOwn = button(() => list({ incident }), counted(alerts.length, "alert"));
    byId("incidents").append(el("div.chips", ...kinds, words, listOwn));
  }
  for (const [kind, alerts] of Map.groupBy(ranked, (alert) => alert.kind)) {
    const toggle = () => list({ ...filter, kind: filter.kind === kind ? undefined : kind });
    const chip = button(toggle, kindLabel(kind), el("strong", alerts.length.toLocaleString("en")));
    byId("kinds").append(Object.assign(chip, { value: kind }));
  }
}

function cameraPanel(camera) {
  const alerts = alertsOf.get(camera.name) ?? [];
  const view = makeView(camera, jpegUrl(camera.picture), alerts);
  if (Object.keys({ ...camera.zones, ...camera.lines }).length) view.overlay = (pen) => pen.places(camera);
  const scene = new Scene(view, `Paths seen by ${camera.name}`);
  scenes.set(camera.name, scene);
  scene.hidden = !(camera.picture || camera.paths.length || alerts.length);
  scene.onpointermove = (event) => point(scene.alertAt(event));
  scene.onpointerleave = () => point(null);
  scene.onclick = (event) => revealCard(scene.alertAt(event));
  const listOwn = () => {
    list({ camera: camera.name });
    byId("ranking").scrollIntoView();
  };
  const facts = [
    duration(camera.duration_s),
    counted(camera.people, "person", "people"),
    camera.paths.length < camera.people && `${counted(camera.paths.length, "path")} drawn`,
    camera.size?.join("×"),
  ];
  return el(
    "article.camera",
    scene,
    el(
      "div.body",
      el("div.row", el("h3", camera.label ?? camera.name), alerts.length && button(listOwn, counted(alerts.length, "alert"))),
      el("p.quiet", facts.filter(Boolean).join(" · ")),
      camera.error && el("p.error", el("strong", "Not read to the end: "), camera.error),
      ...camera.notes.map((note) => el("p.note", el("strong", "Not judged: "), note)),
      camera.charts.length && measurePanel(camera.charts),
      ...[...Map.groupBy(modelsOf.get(camera.name) ?? [], (model) => model.phase)].map(([phase, models]) =>
        clusterPanel(scene.view, phase, models),
      ),
    ),
  );
}

/** The charts of one camera's places. They are drawn when the panel is first opened. */
function measurePanel(charts) {
  const place = (chart) => {
    const { place, crossed_in, crossed_out } = chart.last;
    const span = [chart.points[0].at(0), chart.points.at(-1).at(0)];
    const crossings = crossed_in !== null && el("span.quiet", crossingWords(crossed_in, crossed_out));
    return el("section.place", el("h4", placeName(place), crossings), placeCharts(chart, span, clock));
  };
  const panel = el("details.measures", el("summary", `Measures of ${counted(charts.length, "place")}`));
  panel.addEventListener("toggle", () => panel.append(...charts.map(place)), { once: true });
  return Object.assign(panel, { open: results.cameras.length <= FEW_CAMERAS });
}

/** One camera's merged clusters in one phase. They are drawn when the panel is first opened. */
function clusterPanel(view, phase, models) {
  const total = models.reduce((sum, model) => sum + model.total, 0);
  const title = `${counted(total, "cluster")}${phase === null ? "" : ` in the phase “${phase}”`}`;
  const panel = el("details.clusters", el("summary", title));
  panel.addEventListener("toggle", () => panel.append(el("div", ...clusterFigures(view, models))), { once: true });
  return Object.assign(panel, { open: results.cameras.length <= FEW_CAMERAS });
}

function clusterFigures(view, models) {
  const named = (name) => models.find(({ model }) => model === name) ?? { total: 0, clusters: [] };
  const [paper, flows, waits, manner] = ["paper", "flows", "waits", "manner"].map(named);
  const figure = (drawing, caption) => el("figure", drawing, el("figcaption", caption));
  const onView = (overlay) => new Scene({ ...view, paths: [], overlay }, "Where the clusters are");
  if (paper.total) {
    return [
      figure(
        onView((pen) => drawPaperClusters(pen, paper.clusters)),
        "Each cluster, in the block with its highest value. A ring’s area is its people.",
      ),
      figure(scoreChart(paper.clusters), "The clusters’ scores. The anomalous ones are coloured."),
    ];
  }
  // A step goes from one block to the next, so its length is a block's side.
  const [[x0, y0], [x1, y1]] = flows.clusters[0]?.path ?? [[0, 0], [(view.bounds[2] - view.bounds[0]) / 12, 0]];
  const place = { flows: flows.clusters, waits: waits.clusters };
  return [
    figure(
      onView((pen) => drawPlaceClusters(pen, place, Math.hypot(x1 - x0, y1 - y0))),
      `${counted(flows.total, "cluster")} of steps (bolder for more people), and ${waits.total} of waits (rings).`,
    ),
    manner.total &&
      figure(mannerChart(manner.clusters), `${counted(manner.total, "cluster")} of manners. A circle’s area is its people.`),
  ];
}

/** Start the list again, with only the alerts that pass `wanted`. */
function list(wanted) {
  filter = wanted;
  const { kind, camera, incident } = filter;
  const passes = (alert) => (!kind || alert.kind === kind) && (!incident || alert.incident === incident);
  matching = (camera ? alertsOf.get(camera) : ranked).filter(passes);
  choose(null);
  cards.clear();
  byId("alerts").replaceChildren();
  byId("all").hidden = !kind && !camera && !incident;
  for (const chip of byId("kinds").children) chip.ariaPressed = chip.value === kind;
  for (const [name, scene] of scenes) scene.show((alertsOf.get(name) ?? []).filter(passes));
  listUpTo(PAGE);
}

function listUpTo(count) {
  for (const alert of matching.slice(cards.size, count)) {
    const { view } = scenes.get(alert.camera);
    const card = alertCard(alert, view, jpegUrl(pictures.get(alert.id)), usualPaths.get(alert.id) ?? []);
    if (alert.spread) card.querySelector(".reason").after(el("p.spread", el("strong", alert.spread)));
    card.tabIndex = 0;
    card.onpointerenter = card.onfocus = () => point(alert);
    card.onpointerleave = card.onblur = () => point(null);
    card.onclick = () => revealPath(alert);
    card.onkeydown = (event) => event.key === "Enter" && revealPath(alert);
    cards.set(alert, card);
    byId("alerts").append(card);
  }
  const where = filter.camera ? ` at ${alertsOf.get(filter.camera)[0].label ?? filter.camera}` : "";
  const counts = `${cards.size.toLocaleString("en")} of ${matching.length.toLocaleString("en")}`;
  byId("shown").textContent = matching.length ? `${counts}${where}, highest score first` : `none${where}`;
  byId("more").hidden = cards.size === matching.length;
}

/** Light up an alert's card and path. Pointing at nothing goes back to the chosen alert. */
function point(alert) {
  const next = alert ?? chosen;
  if (next === lit) return;
  for (const [each, on] of [[lit, false], [next, true]]) {
    cards.get(each)?.classList.toggle("lit", on);
    scenes.get(each?.camera)?.single(on ? each : null);
  }
  lit = next;
}

function choose(alert) {
  chosen = alert;
  point(null);
}

function revealPath(alert) {
  choose(alert);
  scenes.get(alert.camera).parentElement.scrollIntoView({ block: "nearest" });
}

function revealCard(alert) {
  if (alert && !cards.has(alert)) {
    list({ ...filter, camera: alert.camera });
    listUpTo(matching.indexOf(alert) + 1);
  }
  choose(alert);
  cards.get(alert)?.scrollIntoView({ block: "nearest" });
}

summarise();
byId("cameras").append(...results.cameras.map(cameraPanel));
byId("more").onclick = () => listUpTo(cards.size + PAGE);
byId("all").onclick = () => list({});
list({});
