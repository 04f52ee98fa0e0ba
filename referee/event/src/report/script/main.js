// Draws what the address says, whenever that changes.

import { setting } from "./address.js";
import { byKey } from "./dom.js";
import { FILTERS, passing, showFilters, startFilters } from "./filters.js";
import { showIncidents } from "./incidents.js";
import { showAbout, showBreakdown, showCauses, showVerdicts } from "./summaries.js";
import { hasPoint, revealChoice, showPoint, showTraces } from "./traces.js";

/** The settings that each part of the page was last drawn for. @type {Map<string, string>} */
const drawn = new Map();
let passed = passing(FILTERS);

/**
 * Whether a part of the page must be drawn again, which the caller then does.
 * @param {string} part
 * @param {string[]} names the settings that it depends on, besides the filters
 */
function isStale(part, ...names) {
  const settings = JSON.stringify([...FILTERS, ...names].map(setting));
  const was = drawn.get(part);
  drawn.set(part, settings);
  return was !== settings;
}

function draw() {
  const focused = /** @type {?HTMLElement} */ (document.activeElement);
  if (isStale("summaries")) {
    passed = passing(FILTERS);
    showFilters();
    showVerdicts(passing(FILTERS.filter((name) => name !== "verdict")).traces);
    for (const facet of ["team", "service", "round"]) showBreakdown(facet, passed.traces);
    showCauses(passed.traces);
  }
  if (isStale("incidents", "sort", "rows")) showIncidents(passed.incidents);
  if (isStale("traces", "page", "trace") || !hasPoint()) showTraces(passed.traces);
  showPoint();
  if (focused?.dataset.key && !focused.isConnected) byKey(focused.dataset.key)?.focus({ preventScroll: true });
}

showAbout();
startFilters();
addEventListener("addresschange", draw);
addEventListener("popstate", draw);
draw();
revealChoice();
