// Draws clusters with their sizes: those of a place on its picture, and the others as a chart of circles.

import { colour, kindColour } from "./draw.js";
import { counted, duration } from "./elements.js";

const WALK_SHARE = 0.08; // of the busiest flow; rarer ones would only clutter the picture
const CHART = { width: 400, height: 300, left: 46, right: 16, top: 16, bottom: 42, largest: 20, smallest: 1.8 };
const LABEL_PX = [90, 18]; // the room that a label takes on a picture
const NUMBERED = 5; // the largest clusters have their size written on them

const clusterSize = (people) => Math.max(1, Math.round(people)).toLocaleString("en");

/** Arrows for the steps between blocks, and rings for the waits. `block` is a block's side in the view's units. */
export function drawPlaceClusters(pen, { flows, waits }, block) {
  const busiest = Math.max(...flows.map((flow) => flow.people));
  const side = block * pen.scale;
  for (const { people, path } of flows.filter((flow) => flow.people >= WALK_SHARE * busiest)) {
    pen.ink.globalAlpha = 0.35 + (0.65 * people) / busiest;
    const width = Math.max(side, 30) * (0.015 + (0.035 * people) / busiest);
    pen.arrow(...path.map(pen.place, pen), colour("path"), width);
  }
  pen.ink.globalAlpha = 1;
  const largest = waits.toSorted((a, b) => b.people - a.people);
  for (const { people, at } of largest) {
    const radius = Math.max(side, 20) * Math.min(0.6, 0.05 + 0.08 * Math.sqrt(people));
    pen.ring(pen.place(at), radius, colour("wait"), side > 20 ? 2.5 : 1);
  }
  const labelled = [];
  const label = (at, text, tint) => {
    const [x, y] = pen.place(at);
    if (labelled.some(([x0, y0]) => Math.abs(x - x0) < LABEL_PX[0] && Math.abs(y - y0) < LABEL_PX[1])) return;
    labelled.push([x, y]);
    pen.label([x, y], text, colour(tint));
  };
  // A small drawing has room for few labels.
  for (const { people, seconds, at } of largest.slice(0, pen.width / LABEL_PX[0])) {
    label(at, `${Math.ceil(people)} × ${duration(Math.round(seconds))}`, "wait");
  }
  const top = flows.find((flow) => flow.people === busiest);
  if (top) label(top.path[0], counted(Math.ceil(busiest), "person", "people"), "path");
}

/** The published method's clusters, each as a ring in the block with its highest value. */
export function drawPaperClusters(pen, clusters) {
  for (const { people, at, anomalous } of clusters.toReversed()) {
    const tint = anomalous ? kindColour("anomalous") : colour("path");
    pen.ring(pen.place(at), Math.min(CHART.largest, 3 * Math.sqrt(people)), tint, 1.5);
  }
}

export function mannerChart(manners) {
  const circle = ({ people, speed_mps, longest_dwell_s, turning_deg_per_s }) => ({
    people,
    x: speed_mps,
    y: longest_dwell_s,
    words: `${speed_mps} m/s, ${duration(longest_dwell_s)} in one place, turning ${turning_deg_per_s}° a second`,
  });
  return clusterChart(manners.map(circle), "Top speed, m/s", "Longest time in one place, s");
}

export function scoreChart(clusters) {
  const circle = ({ people, blocks, score, anomalous }) => ({
    people,
    anomalous,
    x: blocks,
    y: score,
    words: `score ${score}${anomalous ? ", anomalous" : ""}`,
  });
  return clusterChart(clusters.map(circle), "Blocks entered", "Score");
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** A circle for each cluster, whose area is its size. The upright axis is logarithmic. */
function clusterChart(circles, across, upright) {
  const { width, height, left, right, top, bottom, largest, smallest } = CHART;
  const most = (field) => Math.max(1, ...circles.map((circle) => circle[field]));
  const [mostX, mostY, mostPeople] = [1.08 * most("x"), 1.3 * most("y"), Math.max(10, most("people"))];
  const xAt = (x) => left + ((width - left - right) * x) / mostX;
  const yAt = (y) => height - bottom - ((height - top - bottom) * Math.log1p(y)) / Math.log1p(mostY);
  const power = 10 ** Math.floor(Math.log10(mostX / 6));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= mostX / 6);
  const xTicks = Array.from({ length: Math.floor(mostX / step) + 1 }, (_, n) => Number((n * step).toFixed(1)));
  const yTicks = [0, ...[0, 1, 2, 3, 4, 5].flatMap((n) => [10 ** n, 3 * 10 ** n])].filter((y) => y <= mostY);
  const text = (x, y, words, more) => svg("text", { x, y, ...more }, words);
  const ranked = circles.toSorted((a, b) => b.people - a.people);
  const radius = (people) => Math.max(smallest, largest * Math.sqrt(people / mostPeople));
  const numbered = [];
  for (const circle of ranked) {
    const apart = (other) => Math.hypot(xAt(other.x) - xAt(circle.x), yAt(other.y) - yAt(circle.y)) > 1.5 * largest;
    if (numbered.length < NUMBERED && circle.people >= 2 && numbered.every(apart)) numbered.push(circle);
  }
  const label = `${counted(circles.length, "cluster")}. Across: ${across}. Upwards: ${upright}.`;
  return svg(
    "svg",
    { class: "cluster-chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    ...xTicks.flatMap((x) => [
      svg("path", { d: `M${xAt(x)} ${top}V${height - bottom}` }),
      text(xAt(x), height - bottom + 12, x),
    ]),
    ...yTicks.flatMap((y) => [svg("path", { d: `M${left} ${yAt(y)}H${width - right}` }), text(left - 14, yAt(y), y)]),
    text((left + width - right) / 2, height - 12, across),
    text(-(top + height - bottom) / 2, 10, upright, { transform: "rotate(-90)" }),
    ...ranked.map(({ people, x, y, words, anomalous }) =>
      svg(
        "circle",
        { cx: xAt(x), cy: yAt(y), r: radius(people), class: anomalous ? "anomalous" : "" },
        svg("title", {}, `${counted(Math.max(1, Math.round(people)), "person", "people")}: ${words}`),
      ),
    ),
    ...numbered.map(({ people, x, y }) => text(xAt(x), yAt(y), clusterSize(people), { class: "size" })),
  );
}
