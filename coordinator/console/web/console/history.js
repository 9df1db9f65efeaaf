// The history: stored alerts by filter and page, their export, their counts, and the times a camera was blind.

import { actWords, responseWords } from "../shared/acts.js";
import { escalationList, kindLabel } from "../shared/card.js";
import { colour, kindColour } from "../shared/draw.js";
import { byId, counted, duration, el, fill, isOpen, link, localTime, placeOf, spoken } from "../shared/elements.js";
import { holdButton } from "./actions.js";
import { barChart, stepFor } from "./chart.js";
import { alertUrl, cameraNamed, get, site } from "./coordinator.js";
import { arrange } from "./live.js";
import { alertPicture, recorderLink } from "./livecard.js";

const PAGE_ROWS = 25;
const BLIND_ROWS = 100;
const FIRST_SPAN_S = 86400;
const TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

// The current search: its `filters`, whether the operator has paged it, and its latest request for alerts.
let search = null;

const isoTime = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");

/** `asked` are the filters in the page's address. Without any, the form stays as it is. */
export async function openHistory(asked) {
  const { since, until, camera, kind, held } = byId("filters").elements;
  const former = await get("former-cameras").catch(() => []);
  fill(camera, [site.status.cameras.map(({ name, label, group }) => ({ name, label, group })), former], cameraOptions);
  fill(kind, site.kinds, (kinds) => [new Option("All kinds", ""), ...kinds.map((each) => new Option(spoken(each), each))]);
  if (asked.has("since")) {
    for (const field of [since, until, camera, kind]) field.value = asked.get(field.name) ?? "";
    held.checked = asked.has("held");
  }
  const start = new Date(1000 * (site.status.now_s - FIRST_SPAN_S));
  start.setMinutes(60, 0, 0);
  since.value ||= new Date(start - 60000 * start.getTimezoneOffset()).toISOString().slice(0, 16);
  byId("zone").textContent = `newest first, times in ${TIME_ZONE}`;
  return runSearch();
}

function cameraOptions([cameras, former]) {
  const all = [...cameras, ...former.map((name) => ({ name, label: name, group: "No longer running" }))];
  const options = ([label, members]) => {
    const own = members.map(({ name, label }) => new Option(label, name));
    return label ? [Object.assign(el("optgroup", ...own), { label })] : own;
  };
  return [new Option("All cameras", ""), ...[...Map.groupBy(all, ({ group }) => group)].flatMap(options)];
}

/** Start a search with the filters in the form. */
export async function runSearch() {
  if (byId("history-view").hidden) return;
  const filters = Object.fromEntries([...new FormData(byId("filters"))].filter(([, value]) => value));
  history.replaceState(null, "", `#history&${new URLSearchParams(filters)}`);
  search = { filters, isPaged: false, latestRequest: null };
  await loadOrShowFailure(search, loadFirstPage);
}

/** Reload the first page, unless the operator has requested another. */
export function refreshHistory() {
  if (search && !search.isPaged && !byId("history-view").hidden) loadOrShowFailure(search, loadFirstPage);
}

/** Call `load(owner)`. If it fails, no row of an earlier search stays under the filters of `owner`. */
async function loadOrShowFailure(owner, load) {
  try {
    await load(owner);
  } catch (error) {
    if (owner === search) showFailure(error.message);
  }
}

/** Call `load` for a later page of `owner`. Refreshes stop at once, so that none can discard that page. */
function loadLaterPage(owner, load) {
  owner.isPaged = true;
  return loadOrShowFailure(owner, load);
}

async function loadFirstPage(owner) {
  if (!byId("filters").checkValidity()) throw new Error("Give a whole date and time.");
  const { filters } = owner;
  const since_s = new Date(filters.since) / 1000;
  const until_s = filters.until ? new Date(filters.until) / 1000 : Math.ceil(site.status.now_s) + 2;
  if (until_s <= since_s) throw new Error("“From” must be before “Until”, and in the past.");
  const step_s = stepFor(until_s - since_s);
  // Later pages reuse this end time, so that new alerts do not shift them.
  const query = { ...filters, since: isoTime(since_s), until: isoTime(until_s) };
  const request = Promise.all([get("counts", { ...query, step_s }), fetchOutages(query, 0), fetchAlerts(query, 0)]);
  owner.latestRequest = request;
  const [counts, outages, alerts] = await request;
  if (owner !== search || request !== owner.latestRequest || owner.isPaged) return;

  const results = { owner, query, matchCount: counts.matches };
  showOutages(results, [], outages);
  showAlertPage(results, 0, alerts);
  const exported = { ...query, timezone: TIME_ZONE };
  if (!filters.until) delete exported.until; // The file has all that there is when it is asked for.
  byId("export").href = `api/alerts.csv?${new URLSearchParams(exported)}`;
  byId("found").textContent = counted(counts.matches, "alert");
  byId("search-failed").hidden = true;
  showCounts(counts, { since_s, until_s, step_s });
}

const fetchAlerts = (query, offset) => get("alerts", { ...query, limit: PAGE_ROWS, offset });

// One row more than a page shows whether there is another page.
const fetchOutages = (query, offset) => get("blind", { ...query, limit: BLIND_ROWS + 1, offset });

function showFailure(why) {
  search.isPaged = false; // The next refresh retries.
  for (const id of ["records", "blind", "charts", "page"]) Object.assign(byId(id), { shown: null }).replaceChildren();
  for (const id of ["newer", "older"]) byId(id).disabled = true;
  byId("earlier-blind").hidden = true;
  byId("export").removeAttribute("href");
  byId("found").textContent = "No result";
  Object.assign(byId("search-failed"), { hidden: false, textContent: `The search failed. ${why}` });
}

/** Show `previousRows`, then `page`, and a button if `results` has more outages. */
function showOutages(results, previousRows, page) {
  const rows = [...previousRows, ...page.slice(0, BLIND_ROWS)];
  byId("blind").replaceChildren(...rows.map(blindLine));
  const loadNextPage = async (owner) => {
    const nextPage = await fetchOutages(results.query, rows.length);
    if (owner === search) showOutages(results, rows, nextPage);
  };
  byId("earlier-blind").hidden = page.length <= BLIND_ROWS;
  byId("earlier-blind").onclick = () => loadLaterPage(results.owner, loadNextPage);
}

/** Show `alerts`, the page of `results` that starts at `offset`. */
function showAlertPage(results, offset, alerts) {
  const old = new Map([...byId("records").children].map((line) => [line.shown, line]));
  arrange(byId("records"), alerts.map((alert) => old.get(JSON.stringify(alert)) ?? recordLine(alert)));
  byId("page").textContent = alerts.length ? `${offset + 1} to ${offset + alerts.length}` : "";
  for (const [id, targetOffset] of [["newer", offset - PAGE_ROWS], ["older", offset + PAGE_ROWS]]) {
    const loadTargetPage = async (owner) => {
      const request = fetchAlerts(results.query, targetOffset);
      owner.latestRequest = request;
      const targetAlerts = await request;
      if (owner === search && request === owner.latestRequest) showAlertPage(results, targetOffset, targetAlerts);
    };
    byId(id).disabled = targetOffset < 0 || targetOffset >= results.matchCount;
    byId(id).onclick = async () => {
      await (targetOffset ? loadLaterPage(results.owner, loadTargetPage) : runSearch());
      scrollTo(0, 0);
    };
  }
}

function recordLine(alert) {
  const open = alert.unobserved ? "unobserved" : "still open";
  const lasted = isOpen(alert) ? open : `lasted ${duration(alert.end_s - alert.start_s)}`;
  const times = [`Began ${localTime(alert.start_s)}`, lasted, `raised ${localTime(alert.raised_s)}`];
  const facts = [...times, alert.severity, `phase ${alert.phase}`, responseWords(alert)];
  const acts = alert.acts.map((each) => `${localTime(each.at_s)} ${each.who} ${actWords(each)}`);
  const line = el(
    "article.record",
    alertPicture(alert),
    el(
      "div",
      el("h3", kindLabel(alert.kind), link(alertUrl(alert), placeOf(alert)), el("span.quiet", alert.group)),
      el("p.reason", alert.reason),
      escalationList(alert.escalations, localTime),
      el("p.quiet", facts.join(" · ")),
      el("p.quiet", acts.join(" · ")),
    ),
    el("div.chips", recorderLink(alert), holdButton(alert, (changed) => line.replaceWith(recordLine(changed)))),
  );
  return Object.assign(line, { shown: JSON.stringify(alert) });
}

function showCounts({ alerts, people }, period) {
  const byKind = alerts.map(({ at_s, kind, alerts }) => ({ at_s, count: alerts, name: spoken(kind), tint: kindColour(kind) }));
  const heads = people.map(({ at_s, people }) => ({ at_s, count: people, name: "people", tint: colour("path") }));
  byId("charts").replaceChildren(
    barChart("Alerts", byKind, period),
    el("p.legend", ...[...new Set(alerts.map(({ kind }) => kind))].map(kindLabel)),
    barChart("People in view at once", heads, period),
  );
}

function blindLine({ camera, start_s, end_s, cause }) {
  const lasted = end_s === null ? el("strong.wanting", "still blind") : el("time", duration(end_s - start_s));
  return el("div", el("time", localTime(start_s)), el("span", el("strong", cameraNamed(camera)?.label ?? camera), ` ${spoken(cause)}`), lasted);
}
