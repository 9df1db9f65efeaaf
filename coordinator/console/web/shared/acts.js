// The words for what operators did.

import { duration, el } from "./elements.js";

export const DONE = {
  acknowledge: "acknowledged",
  snooze: "snoozed",
  dismiss: "dismissed",
  reopen: "brought back",
  normal: "called normal",
  not_normal: "took back “normal”",
  undo: "undid the last act",
  hold: "held",
  release: "released",
  note: "added a note",
  outcome: "gave the outcome",
  phase: "set the phase to",
  remove_phase: "removed the phase",
  confirm: "confirmed the view of",
  reset: "reset",
  reload: "reloaded the site file",
  test: "sent a test alert",
};
export const OUTCOMES = { real: "Real", harmless: "Real, but harmless", false: "False alarm", drill: "Drill or test" };

/** "snoozed for 5 min", without who did it. */
export function actWords({ action, detail }) {
  if (action === "outcome") return `${DONE.outcome}: ${OUTCOMES[detail]}`;
  return action === "note" ? `noted: ${detail}` : `${DONE[action]} ${detail}`.trim();
}

/** An alert's acts as lines. `when` puts a moment into words. */
export function actLines({ acts }, when) {
  return acts.map((act) => el("div", el("time", when(act.at_s)), el("span", el("strong", act.who), ` ${actWords(act)}`)));
}

export function responseWords({ acknowledged_after_s }) {
  return acknowledged_after_s === null ? "not handled" : `acknowledged after ${duration(acknowledged_after_s)}`;
}
