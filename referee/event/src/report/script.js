// The report's behaviour. All text goes in as text nodes, since much of it is a guest's.

/**
 * @typedef {{ key: string, flaw: string }} Cause
 * @typedef {{ kind: string, label: string, from: ?number, to: ?number, pid: ?number }} Span
 * @typedef {{ at: number, severity: string, unchecked: boolean, kind: string, who: string, message: string,
 *             view: string }} Mark
 * @typedef {{ debug: string, end: number, causes: Cause[], spans: Span[], findings: Mark[], more: number,
 *             more_alerts: number }} Story
 * @typedef {{ path: string, team: string, round: string, service: string, verdict: string, reason: string,
 *             checks: number, others?: string[], story?: Story }} Trace
 * @typedef {"team" | "service" | "round"} Facet
 */

const PAGE = 50;
/** Rows of a summary. The filters reach the rest. */
const MOST_ROWS = 200;
const VERDICTS = ["alert", "unchecked", "diverged", "over-budget", "unreadable", "pending", "clean"];
/** @type {Facet[]} */
const FACETS = ["team", "service", "round"];
const NONE = "(none)";

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const form = /** @type {HTMLFormElement} */ (byId("filters"));
/** @param {string} name */
const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
/** @param {number} number */
const count = (number) => number.toLocaleString("en");
const { compare } = new Intl.Collator("en", { numeric: true });

/** @type {{ about: { title: string, checks: string[], remarks: string[] }, traces: Trace[] }} */
const { about, traces } = JSON.parse(byId("data").textContent ?? "");
// Among equals, those with something to tell come first.
traces.sort((a, b) => VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict) || Number(!a.story) - Number(!b.story));
const folder = commonFolder(traces.flatMap((trace) => [trace.path, ...(trace.others ?? [])]));
const words = traces.map((trace) =>
  [trace.path, ...(trace.others ?? []), trace.reason]
    .concat((trace.story?.findings ?? []).flatMap((it) => [it.kind, it.who, it.message]))
    .join("\n")
    .toLowerCase(),
);
let chosen = traces;
let first = 0;

/** @param {string[]} paths */
function commonFolder(paths) {
  let common = paths[0] ?? "";
  for (const path of paths) while (!path.startsWith(common)) common = common.slice(0, -1);
  return common.slice(0, common.lastIndexOf("/") + 1);
}

/**
 * @param {string} tag
 * @param {string} classes
 * @param {(Node | string)[]} children
 */
function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  element.className = classes;
  element.append(...children);
  return element;
}

/**
 * @param {string} classes
 * @param {() => void} action
 * @param {(Node | string)[]} children
 */
function button(classes, action, ...children) {
  return Object.assign(make("button", classes, ...children), { onclick: action });
}

/**
 * Numbers go to the right, and so do their titles.
 * @param {string[]} titles
 * @param {(Node | string | number)[][]} rows
 */
function table(titles, rows, most = MOST_ROWS) {
  if (rows.length === 0) return make("p", "faint", "None.");
  const side = (/** @type {number} */ column) => (typeof rows[0][column] === "number" ? "number" : "");
  const cell = (/** @type {Node | string | number} */ it, /** @type {number} */ column) =>
    make("td", side(column), typeof it === "number" ? count(it) : it);
  const head = make("tr", "", ...titles.map((title, column) => make("th", side(column), title)));
  const body = rows.slice(0, most).map((row) => make("tr", "", ...row.map(cell)));
  const rest = rows.length > most ? `And ${count(rows.length - most)} more.` : "";
  return make("div", "", make("table", "", head, ...body), rest);
}

/**
 * @param {Trace[]} some
 * @param {(trace: Trace) => string[]} names
 * @returns {[string, Trace[]][]} in order of name
 */
function groups(some, names) {
  /** @type {Map<string, Trace[]>} */
  const all = new Map();
  for (const trace of some) {
    for (const name of names(trace)) (all.get(name) ?? all.set(name, []).get(name))?.push(trace);
  }
  return [...all].sort(([a], [b]) => compare(a, b));
}

/** @type {(facet: Facet) => (trace: Trace) => string[]} */
const namesBy = (facet) => (trace) => [trace[facet] || NONE];
/** @type {(trace: Trace, cause: Cause) => string} */
const causeName = (trace, cause) => `${trace.service}: ${cause.key}`;
/** @type {(trace: Trace) => string[]} */
const causeNames = (trace) => (trace.story?.causes ?? []).map((cause) => causeName(trace, cause));
/** What each list of the form chooses by. @type {Record<string, (trace: Trace) => string[]>} */
const CHOICES = {
  verdict: ({ verdict, story }) =>
    verdict === "clean" ? ["clean", ...(story ? ["clean, with warnings"] : [])] : [verdict, "not clean"],
  ...Object.fromEntries(FACETS.map((facet) => [facet, namesBy(facet)])),
  cause: causeNames,
};

/**
 * Sets a filter, or lifts it if it is set so already.
 * @param {string} name
 * @param {string} value
 */
function toggle(name, value) {
  field(name).value = field(name).value === value ? "" : value;
  filter();
}

/** @type {(some: Trace[], verdict: string) => number} */
const tally = (some, verdict) => some.reduce((sum, trace) => sum + Number(trace.verdict === verdict), 0);

/** @param {Trace[]} some */
function showVerdicts(some) {
  const cards = VERDICTS.filter((verdict) => verdict !== "pending" || tally(traces, verdict)).map((verdict) => {
    const number = make("b", "", count(tally(some, verdict)));
    const card = button(verdict, () => toggle("verdict", verdict), number, verdict.replace("-", " "));
    card.setAttribute("aria-pressed", String(field("verdict").value === verdict));
    return card;
  });
  byId("verdicts").replaceChildren(...cards);
}

/** @param {Facet} facet */
function showBreakdown(facet) {
  const rows = groups(chosen, namesBy(facet)).map(([name, some]) => {
    const bar = make("div", "bar");
    for (const verdict of VERDICTS) {
      const share = tally(some, verdict);
      const piece = Object.assign(make("span", verdict), { title: `${count(share)} ${verdict}` });
      piece.style.flex = String(share);
      if (share) bar.append(piece);
    }
    const [alerts, clean] = [tally(some, "alert"), tally(some, "clean")];
    return [button("link", () => toggle(facet, name), name), clean, alerts, some.length - clean - alerts, bar];
  });
  byId(facet).replaceChildren(table(["", "Clean", "Alert", "Other", ""], rows));
}

function showCauses() {
  const largest = groups(chosen, causeNames).sort(([, a], [, b]) => b.length - a.length);
  const rows = largest.map(([name, some]) => {
    const [trace] = some;
    const cause = trace.story?.causes.find((it) => causeName(trace, it) === name);
    const [teams, rounds] = [namesBy("team"), namesBy("round")].map((by) => groups(some, by).map(([it]) => it));
    const key = button("link", () => toggle("cause", name), make("code", "", cause?.key ?? ""));
    return [trace.service, key, cause?.flaw ?? "", some.length, rounds[0], teams.join(", ")];
  });
  byId("causes").replaceChildren(table(["Service", "Instruction", "Flaw", "PoVs", "First round", "Defenders"], rows));
}

/**
 * The timeline and the findings. A click on either puts the command for that point between them.
 * @param {Story} story
 */
function tell({ debug, end, spans, findings, more, more_alerts }) {
  const places = [...findings.map((it) => it.at), ...spans.flatMap((it) => [it.from ?? end, it.to ?? end])];
  const [left, right] = [Math.min(end, ...places), Math.max(end, ...places)];
  const percent = (/** @type {number} */ length) => `${(100 * length) / (right - left || 1)}%`;
  const command = make("code", "");
  /** @type {(at: number, view: string) => void} */
  const point = (at, view) => command.replaceChildren(`${debug} --at ${at}${view}`);
  /** @type {(title: string, ...marks: Node[]) => HTMLElement} */
  const lane = (title, ...marks) =>
    make("div", "lane", Object.assign(make("span", "", title), { title }), make("div", "track", ...marks));

  const lanes = spans.map(({ kind, label, from, to, pid }) => {
    const bar = button(kind, () => point(from ?? left, pid === null ? "" : ` -p ${pid}`));
    bar.title = `${label}: ${from === null ? "earlier" : count(from)} to ${to === null ? "later" : count(to)}`;
    Object.assign(bar.style, { left: percent((from ?? left) - left), width: percent((to ?? right) - (from ?? left)) });
    return lane(label, bar);
  });
  const marks = findings.map(({ at, severity, message, view }) => {
    const mark = Object.assign(button(`mark ${severity}`, () => point(at, view)), { title: message });
    mark.style.left = percent(at - left);
    return mark;
  });
  const rows = findings.map(({ at, severity, unchecked, kind, who, message, view }) => [
    button("link number", () => point(at, view), count(at)),
    make("span", `toned ${unchecked ? "unchecked" : severity}`, kind),
    who,
    make("span", "message", message),
  ]);
  const alert = findings.find((it) => it.severity === "alert");
  point(alert?.at ?? end, alert?.view ?? "");
  const axis = make("div", "axis", make("span", "", count(left)), make("span", "", count(right)));
  return [
    ...lanes,
    lane("Findings", ...marks),
    make("div", "lane faint", make("span", "", "Instructions retired"), axis),
    make("div", "command", command, button("", () => navigator.clipboard.writeText(command.innerText), "Copy")),
    table(["At", "Kind", "Process", "Finding"], rows, rows.length),
    more ? `The database holds ${count(more)} more findings, ${count(more_alerts)} of them alerts.` : "",
  ];
}

/** @param {Trace} trace */
function listing({ path, team, round, service, verdict, reason, checks, others, story }) {
  /** @param {string} severity */
  const first = (severity) => story?.findings.find((it) => it.severity === severity)?.message ?? "";
  const warning = first("warning") && `warning: ${first("warning")}`;
  const why = (verdict === "alert" ? first("alert") : reason) || warning;
  const cells = [path.slice(folder.length), team, service, round, why].map((title) =>
    Object.assign(make("span", "", title), { title }),
  );
  const badge = make("span", `toned ${verdict}`, verdict.replace("-", " "));
  const details = make("details", "", make("summary", "row", badge, ...cells));
  /** @type {(label: string, text: string) => Node[]} */
  const fact = (label, text) => (text ? [make("p", "message", make("span", "faint", `${label}: `), text)] : []);
  const open = () => [
    ...fact("File", path),
    ...fact("Counted with it", (others ?? []).map((other) => other.slice(folder.length)).join(", ")),
    ...fact("Checks", about.checks[checks] || "none"),
    ...fact(verdict === "alert" ? "Not all was checked" : "Reason", reason),
    ...(story ? tell(story) : []),
  ];
  details.addEventListener("toggle", () => details.append(make("div", "story", ...open())), { once: true });
  return details;
}

/** @param {number} from */
function showTraces(from) {
  first = from;
  const page = chosen.slice(first, first + PAGE);
  const titles = ["Verdict", "Trace", "Team", "Service", "Round", "Why"].map((title) => make("span", "", title));
  byId("traces").replaceChildren(make("div", "row titles", ...titles), ...page.map(listing));
  byId("shown").textContent = page.length
    ? `${count(first + 1)} to ${count(first + page.length)} of ${count(chosen.length)}`
    : "None matches";
  byId("previous").toggleAttribute("disabled", first === 0);
  byId("next").toggleAttribute("disabled", first + PAGE >= chosen.length);
}

function filter() {
  const set = [...Object.keys(CHOICES), "text"].map((name) => [name, field(name).value]).filter(([, it]) => it);
  const wanted = field("text").value.toLowerCase().split(/\s+/);
  /** @type {(trace: Trace, [name, value]: string[]) => boolean} */
  const meets = (trace, [name, value]) => CHOICES[name]?.(trace).includes(value) ?? true;
  const ofAnyVerdict = traces.filter(
    (trace, index) =>
      set.every((choice) => choice[0] === "verdict" || meets(trace, choice)) &&
      wanted.every((word) => words[index].includes(word)),
  );
  chosen = ofAnyVerdict.filter((trace) => set.every((choice) => meets(trace, choice)));
  // The address then leads to this view.
  history.replaceState(null, "", `#${new URLSearchParams(set)}`);
  showVerdicts(ofAnyVerdict);
  FACETS.forEach(showBreakdown);
  showCauses();
  showTraces(0);
}

/** @param {string} query */
function restore(query) {
  const values = new URLSearchParams(query);
  for (const name of [...Object.keys(CHOICES), "text"]) field(name).value = values.get(name) ?? "";
  filter();
}

document.title = `${about.title} - Reprise`;
byId("title").textContent = about.title;
byId("about").append(`${count(traces.length)} ${traces.length === 1 ? "trace" : "traces"} in ${folder}`);
for (const [checks, some] of groups(traces, (trace) => [about.checks[trace.checks]].filter(Boolean))) {
  const which = some.length === traces.length ? "Checks" : `Checks of ${count(some.length)}`;
  byId("about").append(make("br", ""), `${which}: `, make("code", "", checks));
}
for (const remark of about.remarks) byId("about").append(make("br", ""), make("span", "toned warning", `Note: ${remark}`));
for (const [name, names] of Object.entries(CHOICES)) {
  field(name).append(new Option("All", ""));
  for (const [value] of groups(traces, names)) field(name).append(new Option(value, value));
}
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => restore(""));
byId("previous").addEventListener("click", () => showTraces(first - PAGE));
byId("next").addEventListener("click", () => showTraces(first + PAGE));
window.addEventListener("hashchange", () => restore(location.hash.slice(1)));
restore(location.hash.slice(1));
