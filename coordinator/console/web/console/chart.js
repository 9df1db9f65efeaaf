// Counts over time, as bars.

import { duration, el, localTime } from "../shared/elements.js";

const STEPS_S = [300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400];
const MOST_BARS = 60;

/** Return the shortest round step that covers a span with few enough bars. */
export function stepFor(span_s) {
  return STEPS_S.find((step_s) => span_s / step_s <= MOST_BARS) ?? Math.ceil(span_s / MOST_BARS);
}

/** `parts` are { at_s, count, name, tint }. Those of one step are stacked. */
export function barChart(title, parts, { since_s, until_s, step_s }) {
  const ofStep = Map.groupBy(parts, (part) => Math.floor((part.at_s - since_s) / step_s));
  const steps = Array.from({ length: Math.ceil((until_s - since_s) / step_s) }, (_, step) => ofStep.get(step) ?? []);
  const highest = Math.max(0, ...steps.map((step) => step.reduce((sum, part) => sum + part.count, 0)));
  const block = ({ count, tint }) => {
    const element = el("i");
    Object.assign(element.style, { height: `${(100 * count) / highest}%`, background: tint });
    return element;
  };
  const bar = (step, index) => {
    const lines = [localTime(since_s + index * step_s), ...step.map(({ count, name }) => `${count} ${name}`)];
    return Object.assign(el("div", ...step.map(block)), { title: lines.join("\n") });
  };
  const peak = `at most ${highest.toLocaleString("en")} in ${duration(step_s).replace(/ 0 \w+$/, "")}`;
  return el(
    "figure",
    el("h2", title, el("span.quiet", highest ? peak : "none")),
    el("div.bars", ...steps.map(bar)),
    el("div.row", el("small", localTime(since_s)), el("small", localTime(until_s))),
  );
}
