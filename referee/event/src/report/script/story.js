// What an open trace shows: its timeline, its findings, and the command for the point that is chosen.

import { go, setting } from "./address.js";
import { count, keyed, make, onClick, titled } from "./dom.js";
import { pointsOf } from "./points.js";

/**
 * @import { Span, Story, Trace } from "./data.js"
 * @import { Point } from "./points.js"
 */

/**
 * Lets a click anywhere on an element choose a point.
 * @param {HTMLElement} element
 * @param {string} id
 */
function choosing(element, id) {
  element.dataset.point = id;
  return onClick(element, () => go({ point: id }));
}

/** @type {(span: Span, index: number) => string} */
const spanId = (span, index) => `${span.kind}-lane-${index + 1}`;

/**
 * @param {Story} story
 * @param {Point[]} points
 */
function timeline({ end, is_whole, spans, more_spans }, points) {
  const places = [...points.map((it) => it.at), ...spans.flatMap((it) => [it.from, it.to ?? end])];
  const left = Math.min(end, ...places);
  const right = Math.max(end, ...places);
  const percent = (/** @type {number} */ length) => `${(100 * length) / (right - left || 1)}%`;
  /** @type {(classes: string, title: string, ...marks: Node[]) => HTMLElement} */
  const lane = (classes, title, ...marks) =>
    make("div", `lane ${classes}`, make("span", "", title), make("div", "track", ...marks));

  const lanes = spans.map((span, index) => {
    const { kind, label, from, to } = span;
    const bar = keyed(make("button", `${kind} ${to === null ? "unended" : ""}`), spanId(span, index));
    bar.title = `${label}: ${count(from)} to ${to === null ? "later" : count(to)}`;
    bar.style.left = percent(from - left);
    bar.style.width = percent((to ?? right) - from);
    return choosing(lane("choice", label, bar), spanId(span, index));
  });
  const marks = points.map(({ id, at, severity, message }) => {
    // The keyboard reaches each of these in the list beneath.
    const mark = Object.assign(make("button", `mark ${severity}`), { title: message, tabIndex: -1 });
    mark.style.left = percent(at - left);
    return choosing(mark, id);
  });
  const axis = make("div", "axis", make("span", "", count(left)), make("span", "", count(right)));
  const cuts = [
    more_spans ? `The timeline leaves out ${count(more_spans)} more processes and connections.` : "",
    is_whole ? "" : "The timeline ends where the replay stopped, which may be before the run did.",
  ];
  return [
    ...lanes,
    lane("", "Findings", ...marks),
    make("div", "lane faint", make("span", "", "Instructions retired"), axis),
    ...cuts.filter(Boolean).map((cut) => make("p", "cut faint", cut)),
  ];
}

/** @param {Point} point */
function findingRow({ id, at, severity, unchecked, kind, who, message, incident }) {
  const request = incident?.request ? make("code", "request", incident.request.trimEnd()) : "";
  const cells = [
    make("td", "", keyed(make("button", "link number", count(at)), id)),
    make("td", `toned ${unchecked ? "unchecked" : severity}`, kind),
    titled("td", "Process", who),
    make("td", "message", message, request),
  ];
  return choosing(make("tr", "choice", ...cells), id);
}

/**
 * Says how it went.
 * @param {HTMLElement} code
 */
async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    return "Copied";
  } catch {
    // A page that came over plain HTTP has no `navigator.clipboard`.
    getSelection()?.selectAllChildren(code);
    return document.execCommand("copy") ? "Copied" : "Not copied. It is selected, so press Ctrl-C";
  }
}

/**
 * The story's elements, and a function that marks the point which the address names.
 * @param {Trace} trace
 * @param {Story} story
 */
export function tell(trace, story) {
  const points = pointsOf(trace).filter((point) => !point.is_extra || point.id === setting("point"));
  const spans = story.spans.map((span, index) => ({ id: spanId(span, index), at: span.from, view: span.view }));
  const usual = points.find((it) => it.severity === "alert") ?? points.find((it) => it.severity === "warning");
  const extras = points.filter((point) => point.is_extra).length;

  const code = make("code", "");
  const status = Object.assign(make("span", "faint"), { role: "status" });
  const copier = keyed(make("button", "", "Copy"), "copy");
  copier.addEventListener("click", async () => (status.textContent = await copy(code)));
  const titles = make("tr", "titles", ...["At", "Kind", "Process", "Finding"].map((title) => make("th", "", title)));
  const more = `The database holds ${count(story.more - extras)} more findings, ${count(story.more_alerts - extras)} of them alerts.`;
  const element = make(
    "div",
    "",
    ...timeline(story, points),
    make("table", "findings", titles, ...points.map(findingRow)),
    story.more > extras ? make("p", "", more) : "",
    make("div", "command", code, make("div", "", status, copier)),
  );

  const markChoice = () => {
    const chosen = [...points, ...spans].find(({ id }) => id === setting("point")) ?? usual;
    code.textContent = `${story.debug} --at ${chosen?.at ?? story.end}${chosen?.view ?? " --machine"}`;
    status.textContent = "";
    for (const it of /** @type {NodeListOf<HTMLElement>} */ (element.querySelectorAll("[data-point]"))) {
      it.ariaCurrent = it.dataset.point === chosen?.id ? "true" : null;
    }
  };
  return { element, markChoice };
}
