// Which card a click or a key acts on. None acts on a card that has only just come to its place, or cannot be seen.

import { byId, el, SETTLE_MS } from "../shared/elements.js";
import { act, ACTIONS, offered, toast, undo, undoable, undoButton } from "./actions.js";
import { showView } from "./console.js";
import { site } from "./coordinator.js";
import { cardsInOrder, liveCards, showUnseen } from "./live.js";

const STEPS = { arrowdown: 1, j: 1, arrowup: -1, k: -1 };

export let arrivals = null; // by `identityOf`: when each card came to its place
let chosenId = null; // an alert of the card that the keys act on; a new arrival never takes that over
export let outlinedMs = -Infinity; // when the outline last went to a card by itself
let awaitsChoice = false; // the outlined card was taken away by somebody else
let ownActs = new Set(); // the alerts of this page's last action

const chosenCard = () => cardsInOrder().find((card) => card.alerts.some((alert) => alert.id === chosenId));
const identityOf = (card) => card.alerts.map(({ id, escalations }) => `${id} ${escalations.length}`).sort().join();
const topOf = (card) => Math.round(card.querySelector(".body").lastElementChild.getBoundingClientRect().top);
export const isSettling = (card) => performance.now() - arrivals.get(identityOf(card)) < SETTLE_MS;
export const noteOwnAct = (alerts) => (ownActs = new Set(alerts.map(({ id }) => id)));

/** Whether its kind and place can be read. */
export function isInSight(card) {
  const [head, place] = [".row .kind", "h3"].map((part) => card.querySelector(part).getBoundingClientRect());
  return head.height > 0 && head.top >= 0 && place.bottom <= innerHeight;
}

/** Call `render`, and note which cards that brings or moves. */
export function watchingCards(render) {
  const before = new Map(cardsInOrder().map((card) => [identityOf(card), topOf(card)]));
  const shelf = chosenCard()?.parentElement;
  render();
  const cards = cardsInOrder();
  const arrivedMs = arrivals ? performance.now() : -Infinity; // On a page that has just opened, nothing was there before.
  const since = (card, key = identityOf(card)) => [key, before.get(key) === topOf(card) ? arrivals.get(key) : arrivedMs];
  arrivals = new Map(cards.map((card) => since(card)));
  moveOutline(cards, shelf, arrivedMs);
  showSettling();
  if (cards.some(isSettling)) setTimeout(showSettling, SETTLE_MS + 1);
  showUnseen();
}

function moveOutline(cards, shelf, nowMs) {
  const kept = chosenCard();
  if (kept && (kept.parentElement === shelf || !shelf)) return chooseCard(kept);
  if (shelf && !ownActs.has(chosenId)) awaitsChoice = true;
  if (!cards.length) awaitsChoice = false;
  ownActs.delete(chosenId);
  outlinedMs = nowMs;
  chooseCard(awaitsChoice ? null : cards[0]);
}

function showSettling() {
  for (const card of liveCards.values()) {
    const settling = isSettling(card);
    if (card.settling === settling) continue;
    card.settling = settling;
    for (const each of card.querySelectorAll("div.acts button")) each.ariaDisabled = settling;
  }
}

/** Tell whether a click may act on a card; if not, say why. */
export function isSettled(card) {
  if (isSettling(card)) refuseAct("That card had only just come there.");
  return !isSettling(card);
}

function refuseAct(why) {
  toast(el("strong.wanting", `${why} Nothing was done.`), ...(undoable.length ? [undoButton()] : []));
}

export function chooseCard(chosen) {
  chosenId = chosen?.alerts[0].id;
  if (chosen) awaitsChoice = false;
  for (const card of liveCards.values()) card.classList.toggle("chosen", card === chosen);
}

export function goToCard(card) {
  if (byId("live-view").hidden) history.pushState(null, "", "#live");
  showView();
  chooseCard(card);
  card.scrollIntoView({ block: "nearest" });
}

export function onLiveKey(event) {
  const busy = event.target.matches("input, select, textarea") || document.querySelector(":popover-open, dialog");
  if (busy || event.ctrlKey || event.metaKey || event.altKey || byId("live-view").hidden) return;
  const [key, card, cards] = [event.key.toLowerCase(), chosenCard(), cardsInOrder()];
  const action = Object.keys(ACTIONS).find((name) => ACTIONS[name].key === key);
  if (key in STEPS && cards.length) {
    event.preventDefault();
    outlinedMs = -Infinity;
    goToCard(card ? (cards[cards.indexOf(card) + STEPS[key]] ?? card) : cards[0]);
  } else if (event.repeat || site.read_only) {
    return;
  } else if (key === "u") {
    undo();
  } else if (action && cards.length) {
    if (!card) refuseAct("The outlined card has gone. Choose one with ↑ or ↓.");
    else if (!isInSight(card)) refuseAct("The outlined card is off the screen.");
    else if (performance.now() - outlinedMs < SETTLE_MS) refuseAct("The outline had only just moved.");
    else if (offered(card.alerts, action)) act(card.alerts, action);
  }
}
