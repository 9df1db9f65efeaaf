// Masks, zones, lines and floor points, drawn on a camera's picture. The coordinator checks them and writes their text.

import { colour } from "../shared/draw.js";
import { button, byId, confirmed, el } from "../shared/elements.js";
import { toast } from "./actions.js";
import { cameraDetail, sketches } from "./camera.js";
import { get, post } from "./coordinator.js";

const LEAST_CORNERS = 3;
const HINTS = {
  none: "Choose what to draw, then click or tap on the picture. Nothing changes until you put it into effect.",
  mask: "A mask hides a screen, a flag or a street. Click its corners, then the first again or Finish.",
  zone: "A zone names a place and can have its own floors. Click its corners, then the first again or Finish.",
  line: "A line counts those who cross it. Click its two ends; the arrow shows which way is “in”.",
  point: "Click four or more marks on the floor, far apart, and give each one's place in metres.",
};

/** One camera's shapes: { tool, corners }, with a zone's or line's `name` and other `keys`, or a floor point's `metres`. */
export class Sketch {
  #tool = "none";
  #corners = []; // of the polygon that is being drawn
  #asked = null; // the latest request for the text
  #base; // the drawing from which the shapes were made; the coordinator applies only what differs from it
  #inFile; // the drawing that the site file had at the last look
  #unedited; // the shapes as they began, as JSON

  /** `changed` is called whenever the picture must be drawn again. */
  constructor(camera, drawing, changed) {
    Object.assign(this, { camera, changed });
    this.#startFrom(drawing);
  }

  /** Take note of what the site file has now. A sketch that nobody has changed shows that. */
  follow(drawing) {
    if (JSON.stringify(drawing) === JSON.stringify(this.#inFile)) return;
    this.#inFile = drawing;
    if (this.#isEdited()) return this.#showText(); // The text must hold the newer shapes too.
    this.#startFrom(drawing);
    this.#showShapes();
  }

  #startFrom(drawing) {
    const { masks, zones, lines, floor_points } = structuredClone(drawing);
    this.shapes = [
      ...masks.map((corners) => ({ tool: "mask", corners })),
      ...Object.entries(zones).map(([name, { polygon, ...keys }]) => ({ tool: "zone", corners: polygon, name, keys })),
      ...Object.entries(lines).map(([name, { ends, ...keys }]) => ({ tool: "line", corners: ends, name, keys })),
      ...floor_points.map(({ pixel, metres }) => ({ tool: "point", corners: [pixel], metres })),
    ];
    [this.#base, this.#inFile, this.#unedited] = [drawing, drawing, JSON.stringify(this.shapes)];
  }

  #isEdited() {
    return JSON.stringify(this.shapes) !== this.#unedited;
  }

  #isShown() {
    return this === sketches.get(cameraDetail?.name);
  }

  /** Take over the page's drawing controls. */
  open() {
    if (!byId("effect")) byId("unfit").after(Object.assign(el("div.chips"), { id: "effect" }));
    byId("effect").replaceChildren();
    byId("tools").parentElement.classList.add("acts");
    for (const tool of byId("tools").querySelectorAll("[value]")) tool.onclick = () => this.#take(tool.value);
    byId("finish").onclick = () => this.#finish();
    byId("back").onclick = () => {
      this.#corners.pop();
      this.#showTools();
    };
    this.#showShapes();
  }

  /** Take a click at a place in the picture's pixels. `reach` is how near, in those, closes a polygon. */
  click([x, y], reach) {
    const [first] = this.#corners;
    if (this.#tool === "point") {
      this.shapes.push({ tool: "point", corners: [[x, y]], metres: [NaN, NaN] });
      this.#showShapes();
    } else if (first && Math.hypot(x - first[0], y - first[1]) < reach) {
      this.#finish();
    } else if (this.#tool !== "none") {
      this.#corners.push([x, y]);
      if (this.#tool === "line" && first) this.#add();
      else this.#showTools();
    }
  }

  draw(pen) {
    for (const shape of this.shapes) {
      const [points, tint] = [shape.corners.map(pen.place, pen), colour(shape.tool)];
      if (shape.tool === "point") pen.ring(points[0], 4, tint, 3);
      else if (shape.tool === "line") pen.countingLine(points, tint);
      else pen.area(points, tint);
      pen.label(points[0], shape.name ?? this.#title(shape), tint);
    }
    const begun = this.#corners.map(pen.place, pen);
    pen.line(begun, colour(this.#tool), 2);
    begun.forEach((corner, index) => pen.ring(corner, index ? 3 : 8, colour(this.#tool), 2));
  }

  #title(shape) {
    return `${shape.tool} ${this.#all(shape.tool).indexOf(shape) + 1}`;
  }

  #all(tool) {
    return this.shapes.filter((shape) => shape.tool === tool);
  }

  #take(tool) {
    [this.#tool, this.#corners] = [tool === this.#tool ? "none" : tool, []];
    this.#showTools();
    byId("plan").scrollIntoView({ block: "nearest" });
  }

  #finish() {
    if (this.#corners.length >= LEAST_CORNERS) this.#add();
  }

  #add() {
    const shape = { tool: this.#tool, corners: this.#corners.splice(0) };
    this.shapes.push(shape);
    if (shape.tool !== "mask") Object.assign(shape, { name: this.#title(shape), keys: {} });
    this.#showShapes();
  }

  #showTools() {
    for (const tool of byId("tools").querySelectorAll("[value]")) tool.ariaPressed = tool.value === this.#tool;
    byId("finish").hidden = this.#corners.length < LEAST_CORNERS;
    byId("back").hidden = !this.#corners.length;
    byId("hint").textContent = HINTS[this.#tool];
    byId("plan").classList.toggle("drawing", this.#tool !== "none");
    this.changed();
  }

  #showShapes() {
    byId("shapes").replaceChildren(...this.shapes.map((shape) => this.#row(shape)));
    this.#showTools();
    this.#showText();
  }

  #row(shape) {
    const field = (placeholder, properties, keep) => {
      const input = Object.assign(el("input"), { placeholder, ariaLabel: placeholder }, properties);
      input.oninput = () => {
        keep(input);
        this.changed();
        this.#showText();
      };
      return input;
    };
    const metres = (valueAsNumber, axis) =>
      field(`${"xy"[axis]} in metres`, { type: "number", step: "any", valueAsNumber }, (input) => {
        shape.metres[axis] = input.valueAsNumber;
      });
    const name = (label) => field(label, { value: shape.name }, (input) => (shape.name = input.value));
    const capacity = () =>
      field("Capacity", { type: "number", min: 1, value: shape.keys.capacity ?? "" }, (input) => {
        shape.keys.capacity = input.value ? input.valueAsNumber : undefined;
      });
    const steps = () => {
      const keep = (input) => (shape.keys.steps = input.checked || undefined);
      return el("label.tick", field("On steps", { type: "checkbox", checked: shape.keys.steps }, keep), "Steps");
    };
    const flip = () => {
      shape.corners = shape.corners.toReversed();
      this.#showShapes();
    };
    const remove = () => {
      this.shapes.splice(this.shapes.indexOf(shape), 1);
      this.#showShapes();
    };
    const fields = {
      mask: () => [],
      zone: () => [name("Zone name"), capacity()],
      line: () => [name("Line name"), steps(), button(flip, "Flip")],
      point: () => shape.metres.map(metres),
    }[shape.tool]();
    const title = el("strong", this.#title(shape));
    title.style.color = colour(shape.tool);
    return el("div", title, el("span.fields", ...fields), button(remove, "Remove"));
  }

  async #showText() {
    if (!this.#isShown() || document.body.classList.contains("read-only")) return;
    const mine = (this.#asked = this.#preview().catch((error) => ({ problem: error.message })));
    const { lines, changes, problem } = await mine;
    if (mine !== this.#asked || !this.#isShown()) return;
    this.#showProblem(problem);
    byId("result").hidden = !lines;
    byId("toml").textContent = lines ?? "";
    byId("effect").replaceChildren(
      ...[
        changes?.length && Object.assign(button(() => this.#putIntoEffect(), "Put into effect"), { className: "primary" }),
        this.#isEdited() && button(() => this.#startAgain(), "Start again"),
      ].filter(Boolean),
    );
  }

  #showProblem(problem) {
    Object.assign(byId("unfit"), { hidden: !problem, textContent: problem });
  }

  async #putIntoEffect() {
    const { label } = cameraDetail;
    try {
      const edit = this.#edit();
      const { changes, restarts, other_changes } = await this.#preview();
      const question = [
        `Put the drawing on ${label} into effect? This ${changes.join("; ")}.`,
        restarts && "The camera restarts, and is blind for some seconds.",
        other_changes && "The site file has other changes since its last reload. They take effect too.",
      ];
      if (!changes.length) return await this.#showText();
      if (!(await confirmed(question.filter(Boolean).join(" "), "Put into effect"))) return;
      await post(`camera/drawing?${new URLSearchParams({ name: this.camera })}`, edit);
    } catch (error) {
      return this.#showProblem(error.message);
    }
    toast(`The drawing on ${label} is in effect.`);
    await this.#showFile();
  }

  async #startAgain() {
    if (await confirmed("Discard what you have drawn, and show what the site file has?", "Discard")) await this.#showFile();
  }

  async #showFile() {
    this.#startFrom((await get("camera", { name: this.camera })).drawing);
    if (this.#isShown()) this.#showShapes();
  }

  async #preview() {
    return (await post(`camera/lines?${new URLSearchParams({ name: this.camera })}`, this.#edit())).json();
  }

  #edit() {
    const [masks, zones, lines, points] = ["mask", "zone", "line", "point"].map((tool) => this.#all(tool));
    for (const [what, shapes] of Object.entries({ zones, lines })) {
      if (new Set(shapes.map(({ name }) => name)).size < shapes.length) throw new Error(`Two ${what} have the same name.`);
    }
    if (points.some((point) => point.metres.some(Number.isNaN))) throw new Error("Give every floor point its metres.");
    return {
      masks: masks.map((mask) => mask.corners),
      zones: Object.fromEntries(zones.map(({ name, corners, keys }) => [name, { polygon: corners, ...keys }])),
      lines: Object.fromEntries(lines.map(({ name, corners, keys }) => [name, { ends: corners, ...keys }])),
      floor_points: points.map(({ corners, metres }) => ({ pixel: corners[0], metres })),
      base: this.#base,
    };
  }
}
