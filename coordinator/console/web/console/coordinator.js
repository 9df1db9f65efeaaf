// The page's side of the API: calls, the event stream, and what the coordinator said last.

import { byId } from "../shared/elements.js";

const SILENCE_MS = 5000; // the coordinator speaks every second, so after this long it is lost
export const RETRY_MS = 1000;
const PATIENCE_MS = 15000; // for an answer; a call that hangs must not pass for one that worked

export let site = null; // the latest `site` event
export const setSite = (event) => (site = event); // An imported binding is read-only.

export const cameraNamed = (name) => site.status.cameras.find((camera) => camera.name === name);
export const measuresOf = (name) => site.measures.places.filter((measure) => measure.camera === name); // the view's is first
export const cameraUrl = (name) => `#${new URLSearchParams({ camera: name })}`;
export const alertPictureUrl = (alert) => (alert.picture ? `api/alerts/${encodeURIComponent(alert.id)}/picture` : null);
export const alertUrl = (alert) => `#alert/${encodeURIComponent(alert.id)}`;

export class NoAnswer extends Error {}
class SignedOut extends Error {}

/** Return the response, or throw an Error whose message is for the operator. */
export async function request(method, path, body, patienceMs = PATIENCE_MS) {
  const operator = encodeURIComponent(byId("operator").value.toWellFormed());
  const response = await fetch(new URL(`api/${path}`, location.origin), {
    method,
    headers: { "content-type": "application/json", "x-operator": operator },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(patienceMs),
  }).catch(() => Promise.reject(new NoAnswer("The coordinator does not answer.")));
  if (response.ok) return response;
  if (response.status === 401) throw new SignedOut("You are signed out.");
  const { detail } = await response.json().catch(() => ({ detail: "The coordinator failed at this." }));
  throw new Error(detail[0].msg ?? detail);
}

export const get = async (path, query) => (await request("GET", `${path}?${new URLSearchParams(query)}`)).json();
export const post = (path, body) => request("POST", path, body);

/** Resolve to the usual paths that are most like an alert's. The alert is worth showing without them too. */
export const usualPaths = (alert) => get(`alerts/${encodeURIComponent(alert.id)}/usual-paths`).catch(() => []);

/** Resolve to what a camera sees now, or to null. Whatever is wrong shows in its health, or in the banner. */
export async function snapshot(name) {
  if (!site.pictures) return null;
  return request("GET", `camera/picture?${new URLSearchParams({ name })}`)
    .then(async (response) => (response.status === 200 ? createImageBitmap(await response.blob()) : null))
    .catch(() => null);
}

/** Pass each event to the handler of its name. `lost` is called if the stream breaks or falls silent.
 * It tries again for ever, unless the login no longer holds: then `signedOut` is called.
 */
export function listen(handlers, lost, signedOut) {
  const stream = new EventSource("api/events");
  let watchdog = setTimeout(giveUp, SILENCE_MS);
  async function giveUp() {
    clearTimeout(watchdog);
    stream.close();
    lost();
    // The stream does not tell why it broke.
    const failure = await request("GET", "actions?limit=1", undefined, RETRY_MS).catch((error) => error);
    if (failure instanceof SignedOut) signedOut();
    else setTimeout(() => listen(handlers, lost, signedOut), RETRY_MS);
  }
  stream.onerror = giveUp;
  for (const [name, handle] of Object.entries(handlers)) {
    stream.addEventListener(name, ({ data }) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(giveUp, SILENCE_MS);
      handle(JSON.parse(data));
    });
  }
}
