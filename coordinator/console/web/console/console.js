// Starts the console, and keeps its frame: views, headline, phase, warnings, and the banner for a lost coordinator.

import { button, byId, confirmed, counted, definitions, el, fill, isOpen, localTime } from "../shared/elements.js";
import { showLog, toast } from "./actions.js";
import { openAlert, refreshAlert } from "./alertpage.js";
import { onPlanClick, openCamera, paintCamera, showPlaces } from "./camera.js";
import { arrivals, onLiveKey, watchingCards } from "./choice.js";
import { cameraUrl, listen, post, setSite, site } from "./coordinator.js";
import { openHistory, refreshHistory, runSearch } from "./history.js";
import { liveAlerts, showAlerts, showDurations, showUnseen } from "./live.js";
import { showOverview } from "./overview.js";
import { chime, startSound } from "./sound.js";
import { showWall } from "./wall.js";

const RECORDS_EVERY_MS = 1000; // however often alerts change, stored records are fetched no more often
const VIEWS = {
  live: () => {},
  history: openHistory,
  camera: (asked) => openCamera(asked.get("camera")),
  alert: (asked) => openAlert(asked.get("alert")),
};

let recordsTimer = null;

/** The address ends in #live, #history with its filters, #camera=NAME or #alert/ID. */
export function showView() {
  const asked = new URLSearchParams(location.hash.slice(1).replace(/^alert\//, "alert="));
  const view = Object.keys(VIEWS).find((name) => (name === "history" || !asked.has("history")) && asked.has(name)) ?? "live";
  for (const name of Object.keys(VIEWS)) byId(`${name}-view`).hidden = name !== view;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${view}` ? "page" : null;
  if (site) VIEWS[view](asked);
  showUnseen();
}

function onSite(news) {
  const first = !site;
  setSite(news);
  const { status } = site;
  if (!byId("lost").hidden) refreshRecords();
  byId("lost").hidden = true;
  byId("clock").textContent = localTime(status.now_s);
  Object.assign(byId("dashboard"), { hidden: !site.dashboard, href: site.dashboard });
  if (site.login) Object.assign(byId("operator"), { value: site.login, disabled: true });
  byId("sign-out").hidden = !site.login;
  document.body.classList.toggle("read-only", site.read_only);
  const figures = {
    "Cameras watching": `${status.cameras.length - status.blind_cameras} of ${status.cameras.length}`,
    "People in view": totalWords(site.measures.site),
  };
  fill(byId("figures"), figures, definitions);
  byId("figures").firstChild.classList.toggle("wanting", status.blind_cameras > 0);
  fill(byId("warnings"), [status.commissioning, status.warnings, site.read_only], () => [
    status.commissioning && el("p.note", el("strong", "Commissioning: "), "alerts are recorded; nobody is notified."),
    site.read_only && el("p.note", "You may look, but not act."),
    ...status.warnings.map((warning) => el("p.error", warning)),
  ]);
  showPhases(status);
  showDurations();
  showOverview();
  showWall();
  showPlaces();
  if (first) showView();
  else showHeadline();
}

/** Cameras that cannot count may see more people. */
function totalWords({ people, estimate, uncounted_cameras }) {
  if (people === null) return "unknown";
  return `${estimate ? "≈ " : ""}${people.toLocaleString("en")}${uncounted_cameras ? "+" : ""}`;
}

function onAlerts(alerts) {
  showAlerts(alerts);
  showHeadline();
  showOverview();
  showWall();
  refreshRecords();
}

function refreshRecords() {
  recordsTimer ??= setTimeout(() => {
    recordsTimer = null;
    refreshHistory();
    refreshAlert();
  }, RECORDS_EVERY_MS);
}

function showCutOff(title, headline, ...more) {
  const since = site ? ` This page is as it was at ${localTime(site.status.now_s)}. ` : " ";
  byId("lost").replaceChildren(el("strong", `${title}.`), ` New alerts cannot show.${since}`, ...more);
  if (byId("lost").hidden) chime("lost");
  byId("lost").hidden = false;
  fill(byId("headline"), [headline], (text) => text);
  document.title = `${title} · Crowdwatch`;
}

const onLost = () => byId("lost").hidden && showCutOff("No contact with the coordinator", "Trying to reconnect…");
const onSignedOut = () => showCutOff("You are signed out", "Signed out", button(() => location.reload(), "Sign in"));

/** "All quiet" is said only when every camera could have told otherwise. */
function showHeadline() {
  const [waiting, blind] = [byId("new").children.length, site.status.blind_cameras];
  const calm = blind || liveAlerts.some(isOpen) ? "No new alerts" : "All quiet";
  const words = waiting ? `${counted(waiting, "alert needs", "alerts need")} attention` : calm;
  fill(byId("headline"), [words], (text) => text);
  Object.assign(byId("waiting"), { hidden: !waiting, textContent: waiting });
  document.title = waiting ? `(${waiting}) Crowdwatch` : "Crowdwatch";
}

function showPhases({ phase, phases, removable_phases, next_phases }) {
  const choice = (name) => {
    const choose = Object.assign(button(() => setPhase(name), name), { ariaPressed: name === phase });
    const remove = Object.assign(button(() => removePhase(name), "×"), { ariaLabel: `Remove ${name}` });
    return el("span.phase", choose, removable_phases.includes(name) && remove);
  };
  fill(byId("phase"), [phase], (text) => text);
  byId("phase").parentElement.disabled = site.read_only;
  fill(byId("phases"), [phase, phases, removable_phases], () => phases.map(choice));
  fill(byId("next-phases"), next_phases, () => next_phases.map(([at, name]) => el("p", `${localTime(at)}: ${name}`)));
}

async function setPhase(phase) {
  await post("phase", { phase });
  byId("new-phase").reset();
  byId("phase-menu").hidePopover();
}

async function removePhase(phase) {
  const question = `Remove the phase “${phase}”? All that was learned or called normal in it is forgotten.`;
  if (await confirmed(question, "Remove")) await post("phase/remove", { phase });
}

byId("sign-out").onclick = () => post("sign-out").then(() => location.assign("signed-out"));
byId("new-phase").onsubmit = (event) => {
  event.preventDefault();
  setPhase(event.target.elements.phase.value);
};
byId("operator").value = localStorage.getItem("operator");
byId("operator").oninput = ({ target }) => localStorage.setItem("operator", target.value);
byId("operator").onchange = byId("snooze").onchange = ({ target }) => target.blur(); // The keys are for alerts again.
byId("filters").onchange = runSearch;
byId("filters").onsubmit = (event) => event.preventDefault();
byId("which").onchange = ({ target }) => (location.hash = cameraUrl(target.value));
byId("show-learned").onchange = paintCamera;
byId("plan").onclick = onPlanClick;
byId("copy").onclick = () => navigator.clipboard.writeText(byId("toml").textContent).then(() => toast("Copied"));
addEventListener("resize", paintCamera);
for (const change of ["resize", "scroll"]) addEventListener(change, showUnseen);
addEventListener("keydown", onLiveKey);
addEventListener("hashchange", showView);
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  toast(el("strong.failed", event.reason.message));
});

const handlers = {
  site: (news) => (arrivals ? watchingCards(() => onSite(news)) : onSite(news)),
  alerts: (alerts) => watchingCards(() => onAlerts(alerts)),
  actions: showLog,
};
listen(handlers, onLost, onSignedOut);
showView();
startSound();
