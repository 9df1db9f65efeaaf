// The card of one live alert, or of one incident. Its worst alert leads.

import { crowdFigures, escalationList, kindLabel } from "../shared/card.js";
import { frameOf, kindColour, Scene } from "../shared/draw.js";
import { button, el, fill, isOpen, link, localTime, placeOf } from "../shared/elements.js";
import { act, ACTIONS, alertPath, offered, settleButtons } from "./actions.js";
import { chooseCard, isSettled, isSettling } from "./choice.js";
import { alertPictureUrl, alertUrl, cameraUrl, site, usualPaths } from "./coordinator.js";

/** An alert's box and path over its picture. It leads to the alert's page. */
export function alertPicture(alert) {
  const image = alertPictureUrl(alert);
  const scene = new Scene({ ...frameOf(alert.size), image }, "Where it was");
  scene.show([alert]);
  if (alert.path.length) scene.compare(() => usualPaths(alert));
  return link(alertUrl(alert), image || alert.x !== null ? scene : el("div.blank", "No picture"));
}

/** A link to an alert in the venue's video recorder, if the site file has a template for it. */
export function recorderLink(alert) {
  return site.recorder && Object.assign(link(`api/${alertPath(alert)}/recording`, "Recording ↗"), { target: "_blank" });
}

export function liveCard(alerts) {
  const [lead] = alerts;
  const actions = Object.entries(ACTIONS).filter(([action]) => offered(alerts, action));
  const buttons = actions.map(([action, { key, label }]) => {
    const press = () => isSettled(card) && act(card.alerts, action);
    return Object.assign(button(press, label, el("kbd", key.toUpperCase())), { className: action });
  });
  const places = [...new Map(alerts.toSorted((a, b) => a.raised_s - b.raised_s).map((a) => [a.camera, a])).values()];
  const groups = [...new Set(places.map((alert) => alert.group))].filter(Boolean);
  const unobserved = alerts.filter((alert) => alert.unobserved && isOpen(alert)).map(placeOf);
  const later = (alert) => alert.escalations.filter(({ at_s }) => at_s > alert.raised_s); // The first repeats the reason.
  const escalations = alerts.flatMap(later).sort((a, b) => a.at_s - b.at_s);
  const acknowledged = alerts.find((alert) => alert.by);
  const hasEnded = !alerts.some(isOpen);
  const marks = [
    el("span", `Since ${localTime(Math.min(...alerts.map((alert) => alert.start_s)))}`),
    lead.severity === "critical" && el("span.mark.wanting", "Critical"),
    lead.severity === "low" && el("span.mark", "Quiet: rarer alerts took this hour's budget"),
    places.length > 1 && el("span.mark", `One incident on ${places.length} cameras`),
    hasEnded && el("span.mark", `Ended ${localTime(Math.max(...alerts.map((alert) => alert.end_s)))}`),
    unobserved.length && el("span.mark.wanting", `Unobserved: ${unobserved.join(", ")} lost sight of it`),
    acknowledged && el("span.mark", `${acknowledged === lead ? "Acknowledged" : "Earlier acknowledged"} by ${acknowledged.by}`),
    link(alertUrl(lead), "Evidence"),
    recorderLink(lead),
  ];
  const card = el(
    "article.card",
    alertPicture(lead),
    el(
      "div.body",
      el("div.row", kindLabel(lead.kind), el("span.lasted")),
      el("h3", ...places.map((alert) => link(cameraUrl(alert.camera), placeOf(alert))), el("span.quiet", groups.join(", "))),
      el("p.spread"),
      el("p.reason"),
      el("div.crowds"),
      escalationList(escalations.slice(-1), localTime),
      el("p.marks.quiet", ...marks),
      lead.kind === "camera_moved" && isOpen(lead) && el("div.chips", ...settleButtons(lead.camera)),
      el("div.chips.acts", ...buttons),
    ),
  );
  card.style.setProperty("--kind", kindColour(lead.kind));
  card.dataset.severity = lead.severity;
  card.classList.toggle("ended", hasEnded && lead.severity === "low");
  return Object.assign(card, { alerts, onpointerdown: () => isSettling(card) || chooseCard(card) });
}

/** Bring a card's words and figures up to date. Its alerts keep their order, so that it keeps its picture. */
export function showFigures(card, alerts) {
  card.alerts = card.alerts.map(({ id }) => alerts.find((alert) => alert.id === id));
  const latest = alerts.reduce((a, b) => (b.raised_s > a.raised_s ? b : a));
  fill(card.querySelector(".spread"), [latest.spread], (text) => text);
  fill(card.querySelector(".reason"), [card.alerts[0].reason], (text) => text);
  fill(card.querySelector(".crowds"), [card.alerts[0].figures], ([figures]) => [
    figures && el("dl.facts.crowd", ...crowdFigures(figures)),
  ]);
}
