// One alert as a card: what, where, when and why.

import { kindColour, Scene } from "./draw.js";
import { clock, definitions, duration, el, placeOf, spoken } from "./elements.js";
import { densityWords, knownDefinitions, speedWords } from "./measures.js";

const CONTEXT_PATHS = 60; // on a floor without a picture, enough of the usual paths to show where the walkway is
const STEADY_PER_M2_MIN = 0.05; // a smaller trend would be written as 0.0

/** A kind's name, in its colour. */
export function kindLabel(kind) {
  const label = el("span.kind", spoken(kind));
  label.style.setProperty("--kind", kindColour(kind));
  return label;
}

/** A crowd's figures, as the children of a <dl>. */
export function crowdFigures(figures) {
  if (!figures) return [];
  const { people, density_per_m2, peak_per_m2, trend_per_m2_min, speed_mps } = figures;
  const trend = (rise) => {
    if (Math.abs(rise) < STEADY_PER_M2_MIN) return "steady";
    return `${rise > 0 ? "↑" : "↓"} ${Math.abs(rise).toFixed(1)} /m² a minute`;
  };
  return knownDefinitions({
    People: [people, String],
    Density: [density_per_m2, densityWords],
    Peak: [peak_per_m2, densityWords],
    Trend: [trend_per_m2_min, trend],
    Speed: [speed_mps, speedWords],
  });
}

/** `when` puts a moment into words. */
export function escalationList(escalations, when) {
  const item = ({ at_s, severity, reason }) => el("li", el("strong", `${when(at_s)} ${severity}: `), reason);
  return escalations.length > 0 && el("ol.escalations", ...escalations.map(item));
}

/** `ownImage` is the URL of the alert's own picture, if it has one. `nearest` are the usual paths most like its own. */
export function alertCard(alert, view, ownImage, nearest) {
  const image = ownImage ?? view.image;
  const paths = image || nearest.length ? [] : view.paths.slice(0, CONTEXT_PATHS);
  const scene = new Scene({ ...view, image, paths }, "Where it was");
  scene.compare(() => nearest);
  scene.show([alert]);
  if (image && !ownImage) scene.append(el("small", "Picture from another moment"));
  const lasted = alert.end_s === null ? el("strong", "still open") : duration(alert.end_s - alert.start_s);
  const facts = { From: clock(alert.start_s), Lasted: lasted, Raised: clock(alert.raised_s) };
  facts.Severity = el(`span.severity-${alert.severity}`, alert.severity);
  const card = el(
    "article.card",
    scene,
    el(
      "div.body",
      el("div.row", kindLabel(alert.kind), el("span.score", el("small", "score "), alert.score.toFixed(1))),
      el("h3", placeOf(alert)),
      el("p.reason", alert.reason),
      escalationList(alert.escalations, clock),
      alert.figures && el("dl.facts.crowd", ...crowdFigures(alert.figures)),
      el("dl.facts", ...definitions(facts)),
    ),
  );
  card.style.setProperty("--kind", kindColour(alert.kind));
  return card;
}
