// Elements, and the words for times and counts. Users' text enters a page only through `el`, as text nodes.

const CALENDAR_FROM_S = 1e8; // three years: no recording is that long, so such a time counts from 1970
export const SETTLE_MS = 800; // nobody has seen a button, and meant to press it, sooner than this after it came

export const byId = (id) => document.getElementById(id);
export const spoken = (kind) => kind.replaceAll("_", " ");
export const placeOf = (alert) => alert.label ?? alert.camera;
export const isOpen = (alert) => alert.end_s === null;

/** Make an element from "tag.class.class". Children are nodes or text; empty ones are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

export function button(onclick, ...children) {
  return Object.assign(el("button", ...children), { onclick });
}

export function link(href, ...children) {
  return Object.assign(el("a", ...children), { href });
}

/** Fill an element with `build(data)`, but only if `data` has changed, so that nothing moves under a finger. */
export function fill(element, data, build) {
  const shown = JSON.stringify(data);
  if (element.shown !== shown) Object.assign(element, { shown }).replaceChildren(...build(data).filter(Boolean));
}

/** The children of a <dl>, from an object of terms and values. */
export function definitions(terms) {
  return Object.entries(terms).map(([term, value]) => el("div", el("dt", term), el("dd", value)));
}

/** "1 camera", "1,200 cameras". */
export function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

/** "4.5 s", "3 min 20 s", "26 h 5 min". */
export function duration(seconds) {
  const whole = Math.round(seconds);
  if (whole < 10) return `${Number(seconds.toFixed(1))} s`;
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

/** A moment as a video player shows it, or as a date if it is a Unix time. */
export function clock(seconds) {
  if (seconds < 0) return `−${clock(-seconds)}`;
  const [date, time] = new Date(seconds * 1000).toISOString().split(/[T.]/);
  if (seconds >= CALENDAR_FROM_S) return `${date} ${time} UTC`;
  return seconds < 3600 ? time.slice(3) : Math.floor(seconds / 3600) + time.slice(2);
}

/** A Unix time in the browser's time zone, with its date unless that is today. */
export function localTime(seconds) {
  const moment = new Date(seconds * 1000);
  const today = moment.toDateString() === new Date().toDateString();
  return moment.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium", hourCycle: "h23" });
}

/** Ask before something that is hard to take back. The focus starts on Cancel, so a repeated key does not agree. */
export function confirmed(question, yesLabel) {
  const [no, yes] = [button(() => dialog.close(), "Cancel"), button(() => dialog.close("yes"), yesLabel)];
  const dialog = el("dialog.panel", el("p", question), el("div.chips", no, yes));
  // The second half of a double click or tap may land on the button.
  yes.disabled = true;
  setTimeout(() => (yes.disabled = false), SETTLE_MS);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
