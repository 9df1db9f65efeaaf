// The live alerts, as cards on shelves. The coordinator has ranked them, and joined crowd alerts into incidents.

import { kindLabel } from "../shared/card.js";
import { kindColour } from "../shared/draw.js";
import {
  button, byId, confirmed, counted, duration, el, fill, isOpen, link, localTime, placeOf,
} from "../shared/elements.js";
import { act, isCrowd } from "./actions.js";
import { goToCard, isInSight } from "./choice.js";
import { alertUrl, site } from "./coordinator.js";
import { liveCard, showFigures } from "./livecard.js";
import { chime } from "./sound.js";

const SEVERITIES = ["low", "high", "critical"];
const LARGE_CARDS = 2; // with more than one card beyond these, the rest are small, so that more are in sight

export let liveAlerts = [];
export let liveCards = new Map(); // by `cardKey`, so that a card is left alone while only its figures change

const rank = (alert) => SEVERITIES.indexOf(alert.severity);
export const cardsInOrder = () => [...document.querySelectorAll("#live-view .card")];

export function shelfOf(alert) {
  return alert.state === "new" || (alert.state === "acknowledged" && isOpen(alert)) ? alert.state : "aside";
}

/** All that a card shows of its alerts, but for what changes every few seconds. */
function cardKey(alerts) {
  const lasting = ({ id, state, by, snoozed_until_s, severity, escalations, end_s, unobserved, picture }) =>
    JSON.stringify([id, state, by, snoozed_until_s, severity, escalations.length, end_s, unobserved, picture]);
  return alerts.map(lasting).sort().join();
}

function soundNews(alerts) {
  const before = new Map(liveAlerts.map((alert) => [alert.id, alert]));
  const isWorse = (alert, was) => rank(alert) > rank(was) || alert.escalations.length > was.escalations.length;
  const isNews = (alert, was = before.get(alert.id)) =>
    was?.state === "snoozed" || (alert.severity !== "low" && (!was || isWorse(alert, was)));
  const fresh = alerts.filter((alert) => alert.state === "new" && isNews(alert));
  if (fresh.length) chime(fresh.some(isCrowd) ? "crowd" : "alert");
}

export function showAlerts(alerts) {
  soundNews(alerts);
  liveAlerts = alerts;
  const shown = alerts.filter((alert) => shelfOf(alert) !== "aside");
  const incidents = Map.groupBy(shown, (alert) => alert.incident ?? `alert ${alert.id}`).values();
  const shelves = Map.groupBy(incidents, ([worst]) => worst.state);
  const old = liveCards;
  liveCards = new Map();
  for (const shelf of ["new", "acknowledged"]) {
    const groups = shelves.get(shelf) ?? [];
    const cards = groups.map((group, at) => {
      const key = cardKey(group);
      const card = old.get(key) ?? liveCard(group);
      showFigures(card, group);
      card.classList.toggle("small", shelf !== "new" || (at >= LARGE_CARDS && groups.length > LARGE_CARDS + 1));
      liveCards.set(key, card);
      return card;
    });
    arrange(byId(shelf), cards);
  }
  showAside(alerts.filter((alert) => shelfOf(alert) === "aside"));
  showEnded(shown.filter((alert) => !isOpen(alert) && !isCrowd(alert)));
  showDurations();
}

/** Make `children` the children of `parent`, moving as few as it can. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at]));
}

function showAside(alerts) {
  const line = (alert) => {
    const { state, by, snoozed_until_s } = alert;
    const until = state === "snoozed" ? ` until ${localTime(snoozed_until_s)}` : "";
    const words = ` · ${state === "normal" ? "called normal" : state} by ${by}${until}${isOpen(alert) ? "" : " · ended"}`;
    const back = button(() => act([alert], "reopen"), state === "normal" ? "Not normal" : "Bring back");
    back.classList.add("acts");
    return el("div", kindLabel(alert.kind), el("span", link(alertUrl(alert), placeOf(alert)), el("span.quiet", words)), back);
  };
  byId("aside-box").hidden = !alerts.length;
  byId("aside-count").textContent = `${alerts.length} set aside`;
  fill(byId("aside"), cardKey(alerts), () => alerts.map(line));
}

/** After a night or an outage, many alerts may have ended unseen. Those about crowds are handled one by one. */
function showEnded(alerts) {
  const words = counted(alerts.length, "ended alert");
  const question = `Acknowledge ${words} about people and cameras? Crowd alerts stay.`;
  byId("clear-ended").hidden = alerts.length <= LARGE_CARDS;
  byId("clear-ended").textContent = `Acknowledge ${words}`;
  byId("clear-ended").onclick = async () => (await confirmed(question, "Acknowledge")) && act(alerts, "acknowledge", words);
}

export function showDurations() {
  for (const card of liveCards.values()) {
    const start = Math.min(...card.alerts.map((alert) => alert.start_s));
    const end = Math.max(...card.alerts.map((alert) => alert.end_s ?? site.status.now_s));
    fill(card.querySelector(".lasted"), duration(Math.max(0, Math.round(end - start))), (text) => [text]);
  }
}

/** Name the worst waiting alert that is off the screen, on whatever page the operator is. */
export function showUnseen() {
  const unseen = [...byId("new").children].filter((card) => card.alerts[0].severity !== "low" && !isInSight(card));
  const [worst] = unseen;
  byId("unseen").hidden = !worst;
  if (!worst) return;
  const [lead] = worst.alerts;
  const more = unseen.length > 1 ? `and ${unseen.length - 1} more out of sight` : "out of sight";
  fill(byId("unseen"), [lead.kind, placeOf(lead), more], () => [kindLabel(lead.kind), el("strong", placeOf(lead)), el("span", more)]);
  byId("unseen").style.setProperty("--kind", kindColour(lead.kind));
  byId("unseen").onclick = () => goToCard(worst);
}
