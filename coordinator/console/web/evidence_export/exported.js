// Starts the exported file of one alert.

import { byId, clock, el, placeOf, spoken } from "../shared/elements.js";
import { evidenceFacts, evidenceParts } from "../shared/evidence.js";

const gathered = JSON.parse(byId("gathered").textContent);
const { heading, shown } = evidenceParts(gathered, gathered.picture && `data:image/jpeg;base64,${gathered.picture}`, clock);
const facts = evidenceFacts(gathered.alert, gathered.incident, clock, placeOf);
byId("origin").textContent = `Crowdwatch evidence · alert ${gathered.alert.id} · exported ${clock(gathered.exported_s)}`;
byId("evidence").append(heading, el("aside.stack", ...facts), shown);
document.title = `${spoken(gathered.alert.kind)} at ${placeOf(gathered.alert)}, ${clock(gathered.alert.raised_s)}`;
