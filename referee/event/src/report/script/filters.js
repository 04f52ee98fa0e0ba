// The form, and which traces and incidents pass it.

import { go, setting } from "./address.js";
import { hostOf, incidents, traceOf, traces, verdictName } from "./data.js";
import { byId, compare } from "./dom.js";

/**
 * @import { Cause, Incident, Trace } from "./data.js"
 * @typedef {{ ofTrace: (trace: Trace) => string[], ofIncident?: (incident: Incident) => string[] }} Choice
 */

const NONE = "(none)";
const form = /** @type {HTMLFormElement} */ (byId("filters"));
/** @param {string} name */
const field = (name) => /** @type {HTMLSelectElement} */ (form.elements.namedItem(name));

/** @type {(trace: Trace, cause: Cause) => string} */
export const causeName = (trace, cause) => `${trace.service}: ${cause.key}`;
/** @param {Trace} trace */
const causesOf = (trace) => trace.story?.causes ?? [];

/**
 * The values by which each list of the form finds a trace or an incident. An incident has its trace's, unless it has its own.
 * @type {Record<string, Choice>}
 */
export const CHOICES = {
  verdict: {
    ofTrace: ({ verdict, story }) =>
      verdict === "clean" ? ["clean", ...(story ? ["clean, with warnings"] : [])] : [verdict, "not clean"],
  },
  team: { ofTrace: (trace) => [trace.team || NONE] },
  service: {
    ofTrace: (trace) => [trace.service || NONE],
    ofIncident: (incident) => [incident.service || NONE, traceOf(incident).service || NONE],
  },
  round: { ofTrace: (trace) => [trace.round || NONE], ofIncident: (incident) => [incident.round || NONE] },
  flag: { ofTrace: () => [], ofIncident: (incident) => [incident.flag || NONE] },
  client: { ofTrace: () => [], ofIncident: (incident) => [hostOf(incident) || NONE] },
  flaw: {
    ofTrace: (trace) => causesOf(trace).map((cause) => cause.flaw),
    ofIncident: (incident) => [incident.flaw || NONE],
  },
  cause: {
    ofTrace: (trace) => causesOf(trace).map((cause) => causeName(trace, cause)),
    ofIncident: (incident) => (incident.key ? [causeName(traceOf(incident), incident)] : []),
  },
};
export const FILTERS = [...Object.keys(CHOICES), "text"];

/** @param {string[]} texts */
const searchable = (texts) => texts.join("\n").toLowerCase();
/** @param {Trace} trace */
const labelsOf = ({ path, team, service, verdict }) => [path, team, service, verdict, verdictName(verdict)];
const traceWords = traces.map((trace) =>
  searchable([
    ...labelsOf(trace),
    ...(trace.others ?? []),
    trace.reason,
    ...causesOf(trace).map((cause) => cause.flaw),
    ...(trace.story?.findings ?? []).flatMap((it) => [it.kind, it.who, it.message]),
  ]),
);
const incidentWords = incidents.map((it) =>
  searchable([
    ...labelsOf(traceOf(it)),
    ...[it.flag, it.time, it.client, it.request, `${it.service}:${it.port}`, it.flaw, it.program, it.finding.message],
  ]),
);

/**
 * What passes these filters. A trace passes by itself, or by one of its incidents.
 * @param {string[]} names
 */
export function passing(names) {
  const words = setting("text").toLowerCase().split(/\s+/);
  const choices = names.filter((name) => CHOICES[name] && setting(name));
  const tests = choices.map((name) => ({ ...CHOICES[name], value: setting(name) }));
  const someIncidents = incidents.filter(
    (incident, index) =>
      tests.every(({ ofTrace, ofIncident, value }) => (ofIncident?.(incident) ?? ofTrace(traceOf(incident))).includes(value)) &&
      words.every((word) => incidentWords[index].includes(word)),
  );
  const withIncidents = new Set(someIncidents.map(traceOf));
  const someTraces = traces.filter(
    (trace, index) =>
      withIncidents.has(trace) ||
      (tests.every(({ ofTrace, value }) => ofTrace(trace).includes(value)) &&
        words.every((word) => traceWords[index].includes(word))),
  );
  return { traces: someTraces, incidents: someIncidents };
}

/**
 * Changes filters. Each list then begins again, with nothing open.
 * @param {Record<string, string>} values
 */
function setFilters(values, amends = false) {
  go({ ...values, page: "", rows: "", trace: "", point: "" }, amends);
}

/**
 * Sets a filter, or lifts it if it is set so already.
 * @param {string} name
 * @param {string} value
 */
export function toggle(name, value) {
  setFilters({ [name]: setting(name) === value ? "" : value });
}

/** Makes the form say what the address does. */
export function showFilters() {
  for (const name of FILTERS) {
    const value = setting(name);
    if (field(name).value === value) continue;
    field(name).value = value;
    // A link may name what this event lacks. That is still a filter, which nothing passes.
    if (field(name).value !== value && CHOICES[name]) field(name).add(new Option(value, value, false, true));
  }
  for (const name of Object.keys(CHOICES)) {
    /** @type {HTMLElement} */ (field(name).parentElement).hidden = field(name).length === 1;
  }
}

export function startFilters() {
  for (const [name, { ofTrace, ofIncident }] of Object.entries(CHOICES)) {
    const values = new Set([...traces.flatMap(ofTrace), ...incidents.flatMap((it) => ofIncident?.(it) ?? [])]);
    field(name).add(new Option("All", ""));
    for (const value of [...values].filter(Boolean).sort(compare)) field(name).add(new Option(value, value));
  }
  // All the letters of one search are one step.
  let isTyping = false;
  form.addEventListener("input", ({ target }) => {
    const { name, value } = /** @type {HTMLInputElement} */ (target);
    setFilters({ [name]: value }, isTyping);
    isTyping = name === "text";
  });
  form.addEventListener("focusout", () => (isTyping = false));
  addEventListener("popstate", () => (isTyping = false));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    setFilters(Object.fromEntries(FILTERS.map((name) => [name, ""])));
  });
}
