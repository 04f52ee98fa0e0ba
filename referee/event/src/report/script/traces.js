// The list of traces. One of them may be open.

import { go, onePage, setting } from "./address.js";
import { MEANINGS, about, shortPath, verdictName } from "./data.js";
import { byId, byKey, keyed, make, onClick, titled } from "./dom.js";
import { tell } from "./story.js";

/** @import { Trace } from "./data.js" */

const TRACES_PER_PAGE = 50;
/** Marks the chosen point of the open trace. */
let markPoint = () => {};

/** @param {Trace} trace */
const isOpen = (trace) => shortPath(trace.path) === setting("trace");

/** @param {Trace} trace */
function contents(trace) {
  const { path, verdict, reason, checks, others, story } = trace;
  /** @type {(label: string, text: string) => Node[]} */
  const fact = (label, text) => (text ? [make("p", "message", make("span", "faint", `${label}: `), text)] : []);
  const told = story && tell(trace, story);
  if (told) markPoint = told.markChoice;
  return make(
    "div",
    "story",
    ...fact("File", path),
    ...fact("Parts, copies and packs", (others ?? []).map(shortPath).join(", ")),
    ...fact("Verdict", `${verdictName(verdict)}. ${MEANINGS[verdict]}`),
    ...fact("Checks", about.checks[checks] || "none"),
    ...fact(verdict === "alert" ? "Incomplete checks" : "Reason", reason),
    told?.element ?? "",
  );
}

/** @param {Trace} trace */
function listing(trace) {
  const { path, team, round, service, verdict, reason, story } = trace;
  /** @param {string} severity */
  const first = (severity) => story?.findings.find((it) => it.severity === severity)?.message ?? "";
  const warning = first("warning") && `warning: ${first("warning")}`;
  const why = (verdict === "alert" ? first("alert") : reason) || warning;
  const name = shortPath(path);
  const summary = make(
    "summary",
    "row",
    Object.assign(make("span", `toned ${verdict}`, verdictName(verdict)), { title: MEANINGS[verdict] }),
    make("span", "name", name),
    titled("span", "Team", team),
    titled("span", "Service", service),
    titled("span", "Round", round),
    Object.assign(make("span", "why", why), { title: why }),
  );
  onClick(keyed(summary, `trace ${name}`), () => {
    // The list stays on this page when the trace is closed.
    go({ trace: isOpen(trace) ? "" : name, point: "", page: byId("traces").dataset.page ?? "" });
    // The trace that was open before may have been above it.
    byKey(`trace ${name}`)?.scrollIntoView({ block: "nearest" });
  });
  const details = make("details", "", summary, isOpen(trace) ? contents(trace) : "");
  return Object.assign(details, { open: isOpen(trace) });
}

/** An open trace is shown on whichever page it is. @param {Trace[]} chosen */
export function showTraces(chosen) {
  const place = setting("trace") ? chosen.findIndex(isOpen) : -1;
  const wanted = place < 0 ? Number(setting("page")) : Math.floor(place / TRACES_PER_PAGE) + 1;
  const turn = (/** @type {string} */ page) => go({ page, trace: "", point: "" });
  const shown = onePage(chosen, wanted, { size: TRACES_PER_PAGE, prefix: "", turn });
  const titles = ["Verdict", "Trace", "Team", "Service", "Round", "Why"].map((title) => make("span", "", title));
  const isMissing = place < 0 && setting("trace");
  markPoint = () => {};
  byId("traces").dataset.page = wanted > 1 ? String(wanted) : "";
  byId("traces").replaceChildren(
    isMissing ? make("p", "toned warning", `The URL names ${setting("trace")}, which is not in this list.`) : "",
    make("div", "row titles", ...titles),
    ...shown.map(listing),
  );
}

export const showPoint = () => markPoint();

/** Whether the point that the address names, if any, has been drawn. */
export const hasPoint = () => !setting("point") || byKey(setting("point")) !== null;

/** Scrolls to the point or the trace that the address names, and gives it the focus. */
export function revealChoice() {
  const point = byKey(setting("point"));
  const control = point ?? byKey(`trace ${setting("trace")}`);
  control?.focus({ preventScroll: true });
  control?.scrollIntoView({ block: point ? "center" : "start" });
}
