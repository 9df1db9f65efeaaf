// The whole site at a glance: its plan, or small tiles by group, coloured by level of service and by alerts.

import { colour, kindColour } from "../shared/draw.js";
import { byId, el, fill, isOpen, link, spoken } from "../shared/elements.js";
import { peopleWords } from "../shared/measures.js";
import { cameraUrl, site } from "./coordinator.js";
import { liveAlerts, shelfOf } from "./live.js";
import { FEW_CAMERAS } from "./wall.js";

const NO_GROUP = "Other cameras";
const NAMED_ON_PLAN = 8; // with more cameras than this, only those with an alert are named
const NAMED_ALERTS = 6; // the worst; more names would hide each other

const spots = new Map(); // by camera

/** For each camera that has one, its worst alert that is before the operator, and that alert's turn among all. */
export function alertsByCamera() {
  const worst = new Map();
  for (const alert of liveAlerts) {
    const counts = shelfOf(alert) !== "aside" && (isOpen(alert) || (alert.severity !== "low" && alert.x !== null));
    if (counts && !worst.has(alert.camera)) worst.set(alert.camera, { alert, turn: worst.size });
  }
  return worst;
}

function buildOverview(cameras) {
  const spot = ({ name, label }) => spots.set(name, link(cameraUrl(name), el("i"), el("span", label))).get(name);
  const isPlaced = (camera) => site.plan && camera.place;
  const onPlan = cameras.filter(isPlaced).map((camera) => {
    const marker = spot(camera);
    const [x, y] = camera.place;
    Object.assign(marker.style, { left: `${x}%`, top: `${y}%` });
    marker.dataset.side = x < 30 ? "right" : x > 70 ? "left" : y > 50 ? "above" : "below"; // towards the middle
    return marker;
  });
  const picture = Object.assign(el("img"), { alt: "The site's plan", onerror: () => picture.classList.add("missing") });
  if (site.plan) picture.src = `api/plan#${encodeURIComponent(site.plan)}`;
  const groups = Map.groupBy(cameras.filter((camera) => !isPlaced(camera)), (camera) => camera.group ?? NO_GROUP);
  const section = ([name, members]) => el("section", el("h4", name), el("div", ...members.map(spot)));
  return [
    site.plan && el(`div.site-plan${onPlan.length > NAMED_ON_PLAN ? "" : ".named"}`, picture, ...onPlan),
    groups.size && el("div.groups", ...[...groups].map(section)),
  ];
}

export function showOverview() {
  const { cameras } = site.status;
  byId("overview").hidden = !site.plan && cameras.length <= FEW_CAMERAS; // The wall shows so few well enough.
  const layout = cameras.map(({ name, label, group, place }) => ({ name, label, group, place }));
  fill(byId("overview"), [site.plan, layout], () => (spots.clear(), buildOverview(layout)));
  const views = new Map(site.measures.places.filter(({ place }) => !place).map((view) => [view.camera, view]));
  const worst = alertsByCamera();
  for (const camera of cameras) showSpot(spots.get(camera.name), camera, views.get(camera.name), worst.get(camera.name));
  const groups = byId("overview").querySelector(".groups");
  if (groups) showGroups(groups);
}

function showSpot(spot, { label, state }, view, { alert, turn } = {}) {
  const health = state === "watching" ? view.level && `level ${view.level}` : state;
  const title = [label, alert && spoken(alert.kind), health, view.people !== null && peopleWords(view)].filter(Boolean);
  const shown = JSON.stringify([title, turn]);
  if (spot.shown === shown) return;
  Object.assign(spot, { shown, turn, title: title.join(" · "), ariaLabel: title.join(", ") });
  spot.firstChild.textContent = alert ? "!" : state === "watching" ? (view.level ?? "") : "×";
  spot.classList.toggle("alerted", Boolean(alert));
  spot.classList.toggle("pressing", turn < NAMED_ALERTS);
  spot.classList.toggle("blind", state !== "watching");
  spot.style.setProperty("--tint", alert ? kindColour(alert.kind) : view.level ? colour(`level-${view.level}`) : "");
  spot.style.setProperty("--turn", alert ? turn - liveAlerts.length : "");
}

/** Tiles keep their places, unless they do not all fit: then those with an alert come first, and the rest shrink. */
function showGroups(groups) {
  for (const section of groups.children) {
    const [worst] = [...section.querySelectorAll(".alerted")].sort((a, b) => a.turn - b.turn);
    section.classList.toggle("alerted", Boolean(worst));
    for (const name of ["--tint", "--turn"]) section.style.setProperty(name, worst?.style.getPropertyValue(name) ?? "");
  }
  groups.classList.remove("overfull");
  groups.classList.toggle("overfull", groups.scrollHeight > groups.clientHeight);
}
