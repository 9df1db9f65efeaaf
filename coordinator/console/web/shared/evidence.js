// One alert with all that is known of it. The console and the exported file both show this.

import { actLines, OUTCOMES, responseWords } from "./acts.js";
import { crowdFigures, escalationList, kindLabel } from "./card.js";
import { frameOf, Scene } from "./draw.js";
import { definitions, duration, el, isOpen, placeOf } from "./elements.js";
import { placeCharts, placeName } from "./measures.js";
import { playback } from "./playback.js";

const ENLARGED_MARGIN = 0.25; // around the box, as a share of its longer side

/** The part of the picture around a box, enlarged. */
function enlarged(alert, view) {
  const [left, top, right, bottom] = alert.box;
  const half = (0.5 + ENLARGED_MARGIN) * Math.max(right - left, bottom - top, 1);
  const [x, y] = [(left + right) / 2, (top + bottom) / 2];
  const scene = new Scene({ ...view, frame: view.bounds, bounds: [x - half, y - half, x + half, y + half] }, "Enlarged");
  scene.show([{ ...alert, path: [] }]);
  return el("figure.enlarged", scene, el("figcaption", "Enlarged"));
}

function evidencePictures(alert, view, when) {
  if (!view.image && alert.x === null) return null;
  const scene = new Scene(view, "Where it was");
  scene.style.aspectRatio = `${view.bounds[2]} / ${view.bounds[3]}`;
  scene.show([alert]);
  const caption = view.image ? `When it was raised, at ${when(alert.raised_s)}` : "There is no picture.";
  return el("div.pictures", el("figure", scene, el("figcaption", caption)), view.image && alert.box && enlarged(alert, view));
}

function evidenceCharts(charts, when) {
  const times = charts.flatMap(({ points }) => points.map(([t_s]) => t_s));
  const span = [Math.min(...times), Math.max(...times)];
  const section = (chart) => el("section.place", el("h4", placeName(chart.last.place)), placeCharts(chart, span, when));
  return times.length ? el("div", ...charts.map(section)) : el("p.quiet", "Nothing was measured at this time.");
}

/** What can change while the page is open. `linkTo` makes the name of another alert's place. */
export function evidenceFacts(alert, incident, when, linkTo) {
  const open = alert.unobserved ? "not known: the camera lost sight of it" : "still open";
  const facts = {
    Began: when(alert.start_s),
    Raised: when(alert.raised_s),
    Lasted: isOpen(alert) ? open : duration(alert.end_s - alert.start_s),
    Severity: el(`span.severity-${alert.severity}`, alert.severity),
    Phase: alert.phase,
    Camera: alert.camera,
    Response: responseWords(alert),
    Outcome: OUTCOMES[alert.outcome] ?? "not given",
  };
  const other = (each) => el("div", el("time", when(each.raised_s)), kindLabel(each.kind), el("span", linkTo(each)));
  const spread = [alert, ...incident].reduce((a, b) => (b.raised_s > a.raised_s ? b : a)).spread;
  const acts = el("div.lines.record-of-acts", ...actLines(alert, when));
  acts.dataset.empty = "Nobody has acted on it.";
  return [
    el("p.reason", alert.reason),
    alert.figures && el("dl.facts.crowd", ...crowdFigures(alert.figures)),
    escalationList(alert.escalations, when),
    el("dl.facts", ...definitions(facts)),
    incident.length && el("div", el("h2", "The same incident"), el("p.spread", spread), el("div.lines", ...incident.map(other))),
    el("div", el("h2", "Acts and notes"), acts),
  ].filter(Boolean);
}

/** Return the page's heading, and its pictures, playback and charts. `image` is a URL or null. */
export function evidenceParts({ alert, evidence }, image, when) {
  const view = { ...frameOf(alert.size), image };
  return {
    heading: el("h1", kindLabel(alert.kind), el("span", placeOf(alert)), el("span.quiet", alert.group)),
    shown: el(
      "section",
      evidencePictures(alert, view, when),
      el("h2", "Paths", el("span.quiet", "from a minute before")),
      playback(alert, evidence, view, when),
      el("h2", "Measures"),
      evidenceCharts(evidence.charts, when),
    ),
  };
}
