// What an operator can do to alerts, how it is undone, and the log of who did what.

import { DONE } from "../shared/acts.js";
import { button, byId, confirmed, el, fill, localTime, placeOf, spoken } from "../shared/elements.js";
import { noteOwnAct } from "./choice.js";
import { cameraNamed, NoAnswer, post, site } from "./coordinator.js";
import { liveAlerts } from "./live.js";

const TOAST_MS = 10000;
export const ACTIONS = {
  acknowledge: { key: "a", label: "Acknowledge", state: "acknowledged" },
  snooze: { key: "s", label: "Snooze", state: "snoozed" },
  dismiss: { key: "d", label: "Dismiss", state: "dismissed", isFinal: true },
  normal: { key: "n", label: "This is normal here", state: "normal", isFinal: true },
};
const ABOUT_AN_ALERT = { undo: "undid an act on", note: "added a note to", outcome: "gave the outcome of" };

export let undoable = []; // the alerts of the last action, as it left them
let toastTimer;

export const alertPath = (alert) => `alerts/${encodeURIComponent(alert.id)}`;
export const isCrowd = (alert) => site.crowd_kinds.includes(alert.kind);
const summaryOf = (alerts) => `${spoken(alerts[0].kind)} at ${[...new Set(alerts.map(placeOf))].join(", ")}`;

async function tell(alert, action, minutes) {
  return (await post(alertPath(alert), { action, minutes })).json();
}

export function offered(alerts, action) {
  if (action === "normal") return alerts.every(({ kind, state }) => site.teachable.includes(kind) && state !== "normal");
  return action === "snooze" || alerts.some((alert) => alert.state !== ACTIONS[action].state);
}

/** A crowd alert is put away for good only after a question, and only if it has not got worse meanwhile. */
async function isMeant(alerts, action) {
  if (!ACTIONS[action]?.isFinal || !alerts.some(isCrowd)) return true;
  const { label } = ACTIONS[action];
  const escalations = (some) => some.reduce((sum, alert) => sum + alert.escalations.length, 0);
  if (!(await confirmed(`${label}: ${summaryOf(alerts)}? It will leave every operator's screen.`, label))) return false;
  if (escalations(liveAlerts.filter(({ id }) => alerts.some((alert) => alert.id === id))) <= escalations(alerts)) return true;
  throw new Error("It has got worse meanwhile, so nothing was done. Look again.");
}

export async function act(alerts, action, words = summaryOf(alerts)) {
  if (!(await isMeant(alerts, action))) return;
  const due = alerts.filter((alert) => action !== "acknowledge" || alert.state !== "acknowledged");
  noteOwnAct(due);
  const answers = await Promise.allSettled(due.map((alert) => tell(alert, action, Number(byId("snooze").value))));
  const done = answers.flatMap(({ value }) => value ?? []);
  if (done.length) undoable = done;
  const failure = answers.find(({ reason }) => reason)?.reason;
  if (failure) throw new Error(`${done.length ? "Only part of that was done" : "Not done"}. ${failure.message}`);
  toast(el("span", `You ${DONE[action]} ${words}`), undoButton());
}

export const undoButton = () => button(undo, "Undo", el("kbd", "U"));

/** What could not be undone for want of contact stays to be undone. */
export async function undo() {
  const alerts = undoable;
  if (!alerts.length) return toast(el("span", "There is nothing to undo"));
  const takeBack = (alert) => post(`${alertPath(alert)}/undo`, { at_s: alert.acts.at(-1).at_s });
  const answers = await Promise.allSettled(alerts.map(takeBack));
  if (undoable === alerts) undoable = alerts.filter((_, at) => answers[at].reason instanceof NoAnswer);
  const failure = answers.find(({ reason }) => reason)?.reason;
  if (failure instanceof NoAnswer) toast(el("strong.failed", `Not undone. ${failure.message}`), undoButton());
  else toast(failure ? el("strong.failed", failure.message) : el("span", "Undone"));
}

/** Hold an alert, or release it after a question. Resolve to the alert as it then is. */
async function toggleHold(alert) {
  if (!alert.held) return tell(alert, "hold");
  const due_s = alert.raised_s + site.alert_days * 86400;
  const when = due_s > site.status.now_s ? `on ${localTime(due_s)}` : "within a minute: it is past retention";
  const question = `Release ${summaryOf([alert])}? It will be deleted for good, with its picture and evidence, ${when}.`;
  return (await confirmed(question, "Release")) ? tell(alert, "release") : alert;
}

/** `show` is given the alert after a change. */
export function holdButton(alert, show) {
  const hold = button(async () => show(await toggleHold(alert)), alert.held ? "Held" : "Hold");
  const title = "A held alert and its evidence outlive retention";
  return Object.assign(hold, { className: "acts", ariaPressed: alert.held, title });
}

/** The two ways to end `camera_moved`. */
export function settleButtons(name) {
  const settle = (reset) => post("camera/settle", { name, reset });
  const question = `Forget all that ${cameraNamed(name)?.label ?? name} has learned? This cannot be undone.`;
  const reset = async () => (await confirmed(question, "Reset")) && settle(true);
  const buttons = [button(() => settle(false), "Confirm: same view"), button(reset, "Reset: learn anew")];
  return buttons.map((each) => Object.assign(each, { className: "acts" }));
}

export function toast(...children) {
  byId("toast").replaceChildren(...children);
  byId("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), TOAST_MS);
}

export function showLog(actions) {
  const line = ({ at_s, who, action, detail }) => {
    const words = ` ${ABOUT_AN_ALERT[action] ?? DONE[action]} ${detail}`;
    return el("div", el("time", localTime(at_s)), el("span", el("strong", who), words));
  };
  fill(byId("log"), actions, () => actions.map(line));
}
