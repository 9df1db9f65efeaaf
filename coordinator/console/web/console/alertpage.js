// An alert's own page in the console: its evidence, and what operators can add.

import { OUTCOMES } from "../shared/acts.js";
import { button, byId, el, fill, link, localTime, placeOf } from "../shared/elements.js";
import { evidenceFacts, evidenceParts } from "../shared/evidence.js";
import { act, alertPath, holdButton } from "./actions.js";
import { alertPictureUrl, alertUrl, get, post } from "./coordinator.js";
import { recorderLink } from "./livecard.js";

let pageAlert = null; // as the page shows it
let pageAsked = null; // the latest request; the answer to any other is stale

export async function openAlert(id) {
  pageAlert = null;
  byId("alert-view").replaceChildren(el("h1", "Loading…"));
  const gathered = await fetchEvidence(id);
  if (!gathered) return;
  const { alert } = gathered;
  const { heading, shown } = evidenceParts(gathered, alertPictureUrl(alert), localTime);
  const side = el("aside.stack", el("div.chips.controls"), el("div.stack.facts-now"), noteForm(alert));
  byId("alert-view").replaceChildren(heading, side, shown);
  showAlertFacts(gathered);
}

async function fetchEvidence(id) {
  const mine = (pageAsked = get(`${alertPath({ id })}/evidence`).catch((error) => error));
  const gathered = await mine;
  if (mine !== pageAsked) return null;
  if (!(gathered instanceof Error)) return gathered;
  if (!pageAlert) byId("alert-view").replaceChildren(el("h1", "This alert cannot be shown"), el("p.error", gathered.message));
  return null;
}

/** Take in what has happened since the page opened, and leave the playback and a half-written note alone. */
export async function refreshAlert() {
  if (byId("alert-view").hidden || !pageAlert) return;
  const gathered = await fetchEvidence(pageAlert.id);
  if (!gathered) return;
  if (gathered.alert.picture !== pageAlert.picture) {
    const { shown } = evidenceParts(gathered, alertPictureUrl(gathered.alert), localTime);
    byId("alert-view").lastChild.replaceWith(shown);
  }
  showAlertFacts(gathered);
}

function showAlertFacts({ alert, incident }) {
  pageAlert = alert;
  const [controls, facts, form] = byId("alert-view").querySelector("aside").children;
  const linkTo = (other) => link(alertUrl(other), placeOf(other));
  fill(facts, [alert, incident], () => evidenceFacts(alert, incident, localTime, linkTo));
  const acknowledge = button(() => act([pageAlert], "acknowledge").then(refreshAlert), "Acknowledge");
  fill(controls, [alert.state, alert.held], () => [
    alert.state === "new" && Object.assign(acknowledge, { className: "primary acts" }),
    Object.assign(link(`api/${alertPath(alert)}/evidence.html`, "Export"), { className: "button", download: "" }),
    holdButton(alert, refreshAlert),
    recorderLink(alert),
  ]);
  for (const choice of form.querySelectorAll("[value]")) choice.ariaPressed = choice.value === alert.outcome;
}

function noteForm(alert) {
  const note = Object.assign(el("textarea"), { required: true, maxLength: 2000, rows: 3, ariaLabel: "Note" });
  note.placeholder = "What was found, and what was done";
  const choice = ([outcome, words]) => {
    const choose = () => post(`${alertPath(alert)}/outcome`, { outcome }).then(refreshAlert);
    return Object.assign(button(choose, words), { type: "button", value: outcome });
  };
  const form = el("form.stack.acts", note, el("button", "Add note"), el("h3", "Outcome"), el("div.chips", ...Object.entries(OUTCOMES).map(choice)));
  form.onsubmit = async (event) => {
    event.preventDefault();
    await post(`${alertPath(alert)}/note`, { note: note.value.toWellFormed() });
    form.reset();
    await refreshAlert();
  };
  return form;
}
