// The points of a trace that can be chosen, each with the name that the address has for it.

import { incidents } from "./data.js";
import { groups } from "./dom.js";

/**
 * @import { Incident, Mark, Trace } from "./data.js"
 * @typedef {Mark & { id: string, incident?: Incident, is_extra?: boolean }} Point
 */

const incidentsByTrace = new Map(groups(incidents, (incident) => [String(incident.trace)]));

/**
 * Its findings in order. The table may have more leaks than the trace's own list has room for. Those are extra.
 * @param {Trace} trace
 */
export function pointsOf(trace) {
  /** @type {Point[]} */
  const points = (trace.story?.findings ?? []).map((finding) => ({ ...finding, id: "" }));
  const identity = (/** @type {Mark} */ { at, message }) => `${at} ${message}`;
  const alike = new Map(groups(points, (point) => [identity(point)]));
  for (const incident of incidentsByTrace.get(String(trace.id)) ?? []) {
    const listed = alike.get(identity(incident.finding))?.shift();
    if (listed) listed.incident = incident;
    else points.push({ ...incident.finding, id: "", incident, is_extra: true });
  }
  points.sort((a, b) => a.at - b.at);
  for (const [name, namesakes] of groups(points, ({ kind, at }) => [`${kind}-${at}`])) {
    namesakes.forEach((point, index) => (point.id = index ? `${name}-${index + 1}` : name));
  }
  return points;
}
