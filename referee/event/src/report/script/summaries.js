// The counts: by verdict, by team, service and round, and by root cause.

import { setting } from "./address.js";
import { MEANINGS, VERDICTS, about, folder, traces, verdictName } from "./data.js";
import { button, byId, count, groups, make, table } from "./dom.js";
import { CHOICES, causeName, toggle } from "./filters.js";

/** @import { Trace } from "./data.js" */

/** @type {(some: Trace[], verdict: string) => number} */
const tally = (some, verdict) => some.reduce((sum, trace) => sum + Number(trace.verdict === verdict), 0);

/** What no filter changes. */
export function showAbout() {
  document.title = `${about.title} - Reprise`;
  byId("title").textContent = about.title;
  const lines = [make("p", "", `${count(traces.length)} ${traces.length === 1 ? "trace" : "traces"} in ${folder}`)];
  for (const [checks, some] of groups(traces, (trace) => [about.checks[trace.checks]].filter(Boolean))) {
    const which = some.length === traces.length ? "Checks" : `Checks for ${count(some.length)} of the traces`;
    lines.push(make("p", "checks", `${which}: `, make("code", "", checks)));
  }
  const remarks = about.remarks.map((remark) => make("p", "toned warning", `Note: ${remark}`));
  byId("about").append(...lines, ...remarks);
  for (const verdict of VERDICTS) {
    byId("meanings").append(make("dt", `toned ${verdict}`, verdictName(verdict)), make("dd", "", MEANINGS[verdict]));
  }
}

/** @param {Trace[]} some */
export function showVerdicts(some) {
  const cards = VERDICTS.filter((verdict) => verdict !== "pending" || tally(traces, verdict)).map((verdict) => {
    const number = make("b", "", count(tally(some, verdict)));
    const card = button(verdict, `verdict ${verdict}`, () => toggle("verdict", verdict), number, verdictName(verdict));
    card.ariaPressed = String(setting("verdict") === verdict);
    card.title = MEANINGS[verdict];
    return card;
  });
  byId("verdicts").replaceChildren(...cards);
  byId("meaning").textContent = VERDICTS.includes(setting("verdict")) ? MEANINGS[setting("verdict")] : "";
}

/**
 * @param {string} facet
 * @param {Trace[]} chosen
 */
export function showBreakdown(facet, chosen) {
  const rows = groups(chosen, CHOICES[facet].ofTrace).map(([name, some]) => {
    const bar = make("div", "bar");
    for (const verdict of VERDICTS) {
      const share = tally(some, verdict);
      const piece = Object.assign(make("span", verdict), { title: `${count(share)} ${verdictName(verdict)}` });
      piece.style.flex = String(share);
      if (share) bar.append(piece);
    }
    const alerts = tally(some, "alert");
    const clean = tally(some, "clean");
    const link = button("link", `${facet} ${name}`, () => toggle(facet, name), name);
    return [link, clean, alerts, some.length - clean - alerts, bar];
  });
  byId(facet).replaceChildren(table(["", "Clean", "Alert", "Other", ""], rows));
}

/** @param {Trace[]} chosen */
export function showCauses(chosen) {
  const largest = groups(chosen, CHOICES.cause.ofTrace).sort(([, a], [, b]) => b.length - a.length);
  const rows = largest.map(([name, some]) => {
    const [trace] = some;
    const cause = trace.story?.causes.find((it) => causeName(trace, it) === name);
    const names = (/** @type {string} */ facet) => groups(some, CHOICES[facet].ofTrace).map(([it]) => it);
    const key = button("link", `cause ${name}`, () => toggle("cause", name), make("code", "", cause?.key ?? ""));
    return [trace.service, key, cause?.flaw ?? "", some.length, names("round")[0], names("team").join(", ")];
  });
  byId("causes").replaceChildren(table(["Service", "Location", "Flaw", "Traces", "First round", "Defenders"], rows));
}
