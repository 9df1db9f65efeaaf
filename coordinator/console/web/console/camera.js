// One camera: its picture, its measures, what it has learned, and the sketch on top.

import { kindLabel } from "../shared/card.js";
import { drawPlaceClusters, mannerChart } from "../shared/clusters.js";
import { colour, frameOf, Pen, REACH_PX } from "../shared/draw.js";
import { button, byId, counted, el, fill, localTime, spoken } from "../shared/elements.js";
import { measureFacts, placeCharts, placeName } from "../shared/measures.js";
import { settleButtons } from "./actions.js";
import { cameraNamed, get, measuresOf, request, site, snapshot } from "./coordinator.js";
import { Sketch } from "./sketch.js";
import { drawTrails } from "./wall.js";

const CAMERA_EVERY_MS = 3000;
const CHART_SPAN_S = 600;

export const sketches = new Map(); // by camera, so that a look at the alerts loses no drawing
export let cameraDetail = null; // the answer of /api/camera, with the camera's `picture`
let cameraTimer;

/** Show the camera that is chosen, and keep it fresh while it is in sight. */
async function refreshCamera() {
  clearTimeout(cameraTimer);
  const name = byId("which").value;
  if (byId("camera-view").hidden || !name) return;
  cameraTimer = setTimeout(refreshCamera, CAMERA_EVERY_MS);
  if (!byId("lost").hidden) return;
  const [detail, picture] = await Promise.all([get("camera", { name }), snapshot(name)]);
  if (name !== byId("which").value) return;
  const another = name !== cameraDetail?.name;
  cameraDetail = { ...detail, picture };
  if (!sketches.has(name)) sketches.set(name, new Sketch(name, detail.drawing, paintCamera));
  if (another) sketches.get(name).open();
  sketches.get(name).follow(detail.drawing);
  showTitle(detail);
  showLearned(detail);
  showVitals(cameraNamed(name));
  showPlaces();
  paintCamera();
}

export function openCamera(name) {
  const names = site.status.cameras.map((camera) => camera.name);
  fill(byId("which"), names, () => names.map((each) => new Option(each, each)));
  if (names.includes(name)) byId("which").value = name;
  return refreshCamera();
}

/** The list has the cameras' names, so the label stands beside it. */
function showTitle({ name, label }) {
  if (!byId("camera-label")) byId("which").before(Object.assign(el("h1"), { id: "camera-label" }));
  Object.assign(byId("camera-label"), { hidden: label === name, textContent: label });
}

function showVitals({ name, state, problem, fps, size, scale }) {
  const facts = [state, `${fps} frames/s`, size?.join("×"), `scale ${scale ?? "unknown"}`];
  byId("vitals").textContent = facts.filter(Boolean).join(" · ");
  fill(byId("trouble"), [name, state, problem, size, site.pictures], () => [
    problem && el("p.error", el("strong", "Problem: "), problem),
    !size && el("p.note", "This camera has never sent a picture, so nothing can be drawn on it yet."),
    !site.pictures && el("p.note", "Pictures are turned off. Go by the paths, or have someone walk the outline."),
    state === "moved" && el("div.note.row", "This camera has been moved.", el("div.chips.acts", ...settleButtons(name))),
  ]);
}

/** Each place's present figures, and its charts. */
export function showPlaces() {
  if (!cameraDetail || byId("camera-view").hidden) return;
  const { name, charts } = cameraDetail;
  const measures = measuresOf(name);
  const section = (place) => el("section.place", el("h4", placeName(place)), el("dl.facts"), el("div"));
  fill(byId("places"), measures.map(({ place }) => place), (places) => places.map(section));
  const span = [site.status.now_s - CHART_SPAN_S, site.status.now_s];
  measures.forEach((measure, index) => {
    const [, facts, drawings] = byId("places").children[index].children;
    const chart = charts.find(({ last }) => last.place === measure.place);
    fill(facts, measure, measureFacts);
    fill(drawings, [chart], () => [chart && placeCharts(chart, span, localTime)]);
  });
}

function showLearned({ phase, learned: { people, waits, manners, normal } }) {
  const waited = waits.length ? `People have waited at ${counted(waits.length, "spot")}.` : "Nobody has waited here.";
  const seen = counted(Math.round(people), "person", "people");
  byId("learned").textContent = `${seen} seen in the phase “${phase}”. ${waited}`;
  const caption = `How people move here: ${counted(manners.length, "cluster")}. A circle’s area is its people.`;
  fill(byId("manners"), manners, () => (manners.length ? [mannerChart(manners), el("figcaption", caption)] : []));
  const takeBack = (alert) => request("DELETE", `normals/${encodeURIComponent(alert)}`).then(refreshCamera);
  const line = ({ alert, kind, phase, spot_px }) =>
    el(
      "div",
      kindLabel(kind),
      el("span", `at ${spot_px.map(Math.round).join(", ")}, in the phase “${phase}”`),
      el("p.acts", button(() => takeBack(alert), "Not normal")),
    );
  fill(byId("normals"), normal, () => normal.map(line));
}

export function paintCamera() {
  if (!cameraDetail || byId("camera-view").hidden) return;
  const { name, size, picture, learned } = cameraDetail;
  byId("plan").hidden = !size;
  if (!size) return;
  byId("plan").style.setProperty("--aspect", size[0] / size[1]);
  const pen = new Pen(byId("plan"), frameOf(size));
  if (picture) pen.picture(picture, 0.6);
  else pen.floor();
  if (!picture) drawTrails(pen, name);
  if (byId("show-learned").checked) drawLearned(pen, learned);
  sketches.get(name).draw(pen);
}

function drawLearned(pen, { flows, waits, normal, block_px }) {
  const side = block_px * pen.scale;
  drawPlaceClusters(pen, { flows, waits }, block_px);
  for (const { kind, spot_px } of normal) {
    pen.ring(pen.place(spot_px), side / 2, colour("normal"), 2.5);
    pen.label(pen.place(spot_px), `${spoken(kind)} is normal`, colour("normal"));
  }
}

export function onPlanClick({ offsetX, offsetY }) {
  const pixels = cameraDetail.size[0] / byId("plan").clientWidth;
  sketches.get(cameraDetail.name).click([offsetX, offsetY].map((at) => Math.round(at * pixels)), REACH_PX * pixels);
}
