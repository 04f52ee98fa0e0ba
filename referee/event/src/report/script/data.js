// What the page was told, and the names that the rest of the script has for it.

/**
 * @typedef {{ key: string, flaw: string }} Cause
 * @typedef {{ kind: string, label: string, from: number, to: ?number, view: string }} Span
 * @typedef {{ at: number, severity: string, unchecked: boolean, kind: string, who: string, message: string,
 *             view: string }} Mark
 * @typedef {{ debug: string, end: number, is_whole: boolean, causes: Cause[], spans: Span[], more_spans: number,
 *             findings: Mark[], more: number, more_alerts: number }} Story
 * @typedef {{ id?: number, path: string, team: string, round: string, service: string, verdict: string,
 *             reason: string, checks: number, others?: string[], story?: Story }} Trace
 * @typedef {{ trace: number, flag: string, time: string, round: string, client: string, request: string,
 *             service: string, port: string, flaw: string, program: string, key: string, is_guess: boolean,
 *             finding: Mark }} Incident
 * @typedef {{ title: string, checks: string[], remarks: string[], more_incidents: number }} About
 */

/** Each verdict and what it means, in the order in which traces are listed. @type {Record<string, string>} */
export const MEANINGS = {
  alert: "A check found something, such as a leak or a crash.",
  unchecked: "The replay was verified and nothing was found, but a check could not be made in full.",
  diverged: "The replay diverged from the recording, or the trace is incomplete, so the rest is unvetted.",
  "over-budget": "The replay exceeded its budget, so the rest is unvetted. Run it again with a larger budget.",
  unreadable: "The file is not a trace, is damaged, or needs an image that the store lacks.",
  pending: "The trace has not been vetted yet.",
  clean: "The replay was verified, and every check was made in full and found nothing.",
};
export const VERDICTS = Object.keys(MEANINGS);

/** @type {{ about: About, traces: Trace[], incidents: Incident[] }} */
export const { about, traces, incidents } = JSON.parse(document.getElementById("data")?.textContent ?? "");
// Among equals, those with something to tell come first.
traces.sort((a, b) => VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict) || Number(!a.story) - Number(!b.story));

const tracesById = new Map(traces.map((trace) => [trace.id, trace]));
export const folder = commonFolder(traces.flatMap((trace) => [trace.path, ...(trace.others ?? [])]));

/** @param {string[]} paths */
function commonFolder(paths) {
  let common = paths[0] ?? "";
  for (const path of paths) while (!path.startsWith(common)) common = common.slice(0, -1);
  return common.slice(0, common.lastIndexOf("/") + 1);
}

/** A path without the folder that all share. @param {string} path */
export const shortPath = (path) => path.slice(folder.length);
/** @param {Incident} incident */
export const traceOf = (incident) => /** @type {Trace} */ (tracesById.get(incident.trace));
/** @param {string} verdict */
export const verdictName = (verdict) => verdict.replace("-", " ");
/** The client's address without its port, which differs for each connection. @param {Incident} incident */
export const hostOf = (incident) => incident.client.replace(/:\d+$/, "");
