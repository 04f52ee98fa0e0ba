// The referee's table: who took which flag, when, by which request, through which flaw.

import { go, onePage, setting } from "./address.js";
import { about, incidents, shortPath, traceOf } from "./data.js";
import { button, byId, compare, count, keyed, make, onClick, titled } from "./dom.js";
import { pointsOf } from "./points.js";
import { revealChoice } from "./traces.js";

/**
 * @import { Incident } from "./data.js"
 * @import { Child } from "./dom.js"
 * @typedef {{ name: string, title: string, text: (incident: Incident) => string,
 *             cell?: (incident: Incident) => Child[] }} Column
 */

const INCIDENTS_PER_PAGE = 20;
const REQUEST_LETTERS_SHOWN = 120;
const days = new Set(incidents.map(({ time }) => time.slice(0, 10)).filter(Boolean));

/** @type {Column[]} */
const ALL_COLUMNS = [
  { name: "flag", title: "Flag", text: (it) => it.flag, cell: (it) => [flagLink(it)] },
  {
    name: "time",
    title: "When",
    text: (it) => it.time,
    cell: ({ time }) => [time.slice(days.size > 1 ? 0 : 11, 19).replace("T", " ")],
  },
  { name: "round", title: "Round", text: (it) => it.round },
  { name: "client", title: "Who", text: (it) => it.client },
  { name: "request", title: "Request", text: (it) => it.request, cell: (it) => firstLine(it.request) },
  { name: "team", title: "Defender", text: (it) => traceOf(it).team },
  {
    name: "service",
    title: "Service",
    text: (it) => it.service,
    cell: ({ service, port }) => [service, port && make("span", "faint", `:${port}`)],
  },
  {
    name: "flaw",
    title: "Flaw",
    text: (it) => it.flaw,
    cell: ({ flaw, program, is_guess }) => [
      flaw && make("span", "", is_guess ? `likely ${flaw}` : flaw),
      ...(program ? [" ", make("span", "faint", `in ${program}`)] : []),
    ],
  },
];
const COLUMNS = ALL_COLUMNS.filter(({ name, text }) => name === "flag" || incidents.some(text));

/** @param {string} request */
function firstLine(request) {
  const [line] = request.trimStart().split("\n");
  const cut = line.length > REQUEST_LETTERS_SHOWN ? `${line.slice(0, REQUEST_LETTERS_SHOWN)}...` : line;
  return [cut && make("code", "", cut)];
}

/** It is there for the keyboard. Its click is the row's. @param {Incident} incident */
function flagLink(incident) {
  const name = incident.flag ? make("code", "", incident.flag) : `(${incident.finding.kind})`;
  return keyed(make("button", "link", name), `incident ${incidents.indexOf(incident)}`);
}

/** @param {Incident} incident */
function openFinding(incident) {
  const trace = traceOf(incident);
  const point = pointsOf(trace).find((it) => it.incident === incident);
  go({ trace: shortPath(trace.path), point: point?.id ?? "" });
  revealChoice();
}

/** @param {Incident[]} chosen */
export function showIncidents(chosen) {
  const order = setting("sort") || "time";
  const isReversed = order.startsWith("-");
  const sorting = COLUMNS.find(({ name }) => name === order.replace("-", ""));
  const sorted = sorting ? [...chosen].sort((a, b) => compare(sorting.text(a), sorting.text(b))) : [...chosen];
  if (isReversed) sorted.reverse();

  const titles = COLUMNS.map((column) => {
    const sort = column === sorting && !isReversed ? `-${column.name}` : column.name;
    const title = make("th", "", button("sort", `sort ${column.name}`, () => go({ sort, rows: "" }), column.title));
    if (column === sorting) title.ariaSort = isReversed ? "descending" : "ascending";
    return title;
  });
  const pager = { size: INCIDENTS_PER_PAGE, prefix: "rows-", turn: (/** @type {string} */ rows) => go({ rows }) };
  const rows = onePage(sorted, Number(setting("rows")), pager).map((incident) => {
    const cells = COLUMNS.map(({ title, text, cell }) => titled("td", title, ...(cell?.(incident) ?? [text(incident)])));
    return onClick(make("tr", "choice", ...cells), () => openFinding(incident));
  });
  const notes = [
    days.size === 1 ? `Times are in UTC, on ${[...days][0]}.` : "",
    days.size > 1 ? "Times are in UTC." : "",
    about.more_incidents ? `The database holds ${count(about.more_incidents)} more rows.` : "",
  ];
  byId("incidents").replaceChildren(
    make("table", "", make("tr", "sorts", ...titles), ...rows),
    make("p", "faint", notes.join(" ").trim()),
  );
  byId("incidents-section").hidden = incidents.length === 0;
}
