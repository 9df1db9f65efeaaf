// A place's measures, in words and as charts over time. What is not known is left out, and never shown as 0.

import { svg } from "./clusters.js";
import { colour } from "./draw.js";
import { counted, definitions, duration, el } from "./elements.js";

const TIME_CHART = { width: 300, height: 110, left: 36, right: 8, top: 10, bottom: 18 };
const GAP_STEPS = 2; // points that are so many steps apart are not joined

export const placeName = (place) => place || "Whole view";
export const densityWords = (density) => `${density.toFixed(density < 1 ? 2 : 1)} /m²`;
export const speedWords = (speed) => `${speed.toFixed(1)} m/s`;
const flowWords = (flow) => `${Math.round(flow)} /m/min`;
export const crossingWords = (inwards, outwards) => `${inwards.toLocaleString("en")} in, ${outwards.toLocaleString("en")} out`;
export const peopleWords = ({ people, estimate }) => `${estimate ? "≈ " : ""}${counted(people, "person", "people")}`;

export function levelBadge(level) {
  const badge = Object.assign(el("span.level", level), { title: `Level of service ${level}, of A (free) to F (jammed)` });
  badge.style.setProperty("--level", colour(`level-${level}`));
  return badge;
}

/** "12 of 40", marked if it is over. The limit may be null. */
export function againstLimit(value, limit, before = "", after = "") {
  const words = `${before}${value}${limit === null ? "" : ` of ${limit}`}${after}`;
  return el(limit !== null && value > limit ? "span.over" : "span", words);
}

/** The children of a <dl>, from terms with a value and a function that shows it. Null values are left out. */
export function knownDefinitions(terms) {
  const known = Object.entries(terms).filter(([, [value]]) => value !== null);
  return definitions(Object.fromEntries(known.map(([term, [value, show]]) => [term, show(value)])));
}

/** All that is known of a place now, as the children of a <dl>. */
export function measureFacts(measure) {
  const { people, capacity, estimate, waiting, wait_s, flow_limit } = measure;
  const facts = knownDefinitions({
    People: [people, () => againstLimit(people, capacity, estimate ? "≈ " : "")],
    Density: [measure.density_per_m2, densityWords],
    Level: [measure.level, levelBadge],
    Speed: [measure.speed_mps, speedWords],
    Queue: [waiting, () => (waiting ? `${waiting}, for up to ${duration(wait_s)}` : "none")],
    Crossed: [measure.crossed_in, (inwards) => crossingWords(inwards, measure.crossed_out)],
    Flow: [measure.flow_per_m_min, (flow) => againstLimit(Math.round(flow), flow_limit, "", " /m/min")],
    Estimate: [estimate || null, () => "people cannot be told apart"],
  });
  return facts.length ? facts : definitions({ Now: "not known" });
}

/** A chart for each figure that a place has. `span` is the first and last moment, and `when` puts one into words. */
export function placeCharts({ last, step_s, points }, span, when) {
  const figures = [
    { title: "People", column: 1, words: String, limit: last.capacity },
    { title: "Density", column: 2, words: densityWords, limit: null },
    { title: "Speed", column: 3, words: speedWords, limit: null },
    { title: "Flow", column: 4, words: flowWords, limit: last.flow_limit },
  ];
  const chart = ({ title, column, words, limit }) => {
    const values = points.map((point) => ({ t_s: point[0], value: point[column], estimate: point[5] }));
    const known = values.filter(({ value }) => value !== null);
    if (!known.length) return null;
    const peak = Math.max(...known.map(({ value }) => value));
    const caption = [
      `${title}: up to ${words(peak)}`,
      limit !== null && `limit ${words(limit)}`,
      known.some(({ estimate }) => estimate) && "yellow is estimated",
    ];
    const label = caption.filter(Boolean).join(" · ");
    return el("figure", timeChart(values, { peak, limit, step_s, span, when, label }), el("figcaption", label));
  };
  return el("div.place-charts", ...figures.map(chart));
}

/** A line that breaks wherever the figure is not known. */
function timeChart(values, { peak, limit, step_s, span: [since_s, until_s], when, label }) {
  const { width, height, left, right, top, bottom } = TIME_CHART;
  const most = Math.max(peak, limit) || 1;
  const xAt = (t_s) => (left + ((width - left - right) * Math.max(0, t_s - since_s)) / (until_s - since_s || 1)).toFixed(1);
  const yAt = (value) => (height - bottom - ((height - top - bottom) * value) / most).toFixed(1);
  const strokes = { counted: "", estimated: "" };
  values.forEach((point, index) => {
    if (point.value === null) return;
    const before = values[index - 1];
    const from = before && before.value !== null && point.t_s - before.t_s < GAP_STEPS * step_s ? before : point;
    const stroke = `M${xAt(from.t_s)} ${yAt(from.value)}L${xAt(point.t_s)} ${yAt(point.value)}`;
    strokes[point.estimate ? "estimated" : "counted"] += stroke;
  });
  const across = (value, name) => svg("path", { class: name, d: `M${left} ${yAt(value)}H${width - right}` });
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  return svg(
    "svg",
    { class: "time-chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    across(0, "axis"),
    across(limit ?? most, limit === null ? "axis" : "limit"),
    text(left - 4, top + 4, "end", Number(most.toPrecision(most < 1 ? 2 : 3))),
    text(left - 4, height - bottom + 2, "end", 0),
    text(left, height - 5, "start", when(since_s)),
    text(width - right, height - 5, "end", when(until_s)),
    ...Object.entries(strokes).map(([name, d]) => svg("path", { class: name, d })),
  );
}
