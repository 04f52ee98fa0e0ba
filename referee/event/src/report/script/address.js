// The page's address holds all that was chosen. So Back undoes a choice, and any view has a link.

import { byId, count } from "./dom.js";

const parameters = () => new URLSearchParams(location.hash.slice(1));

/** What the address says of something, or "". @param {string} name */
export const setting = (name) => parameters().get(name) ?? "";

/**
 * Changes the address, and has the page drawn again.
 * @param {Record<string, string>} changes "" removes a setting
 * @param {boolean} amends whether this is part of the last step, which Back undoes along with it
 */
export function go(changes, amends = false) {
  const next = parameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  if (String(next) === String(parameters())) return;
  history[amends ? "replaceState" : "pushState"](null, "", `#${next}`);
  dispatchEvent(new Event("addresschange"));
}

/**
 * The items on one page of a list. It sets that list's count and buttons to match.
 * @template T
 * @param {T[]} items
 * @param {number} wanted the page's number, from 1
 * @param {{ size: number, prefix: string, turn: (page: string) => void }} pager `prefix` begins its elements' IDs
 */
export function onePage(items, wanted, { size, prefix, turn }) {
  const last = Math.max(1, Math.ceil(items.length / size));
  const page = Math.min(Math.max(1, Math.floor(wanted) || 1), last);
  const first = (page - 1) * size;
  const shown = items.slice(first, first + size);
  byId(`${prefix}shown`).textContent = shown.length
    ? `${count(first + 1)} to ${count(first + shown.length)} of ${count(items.length)}`
    : "No matches";
  for (const [id, target] of Object.entries({ previous: page - 1, next: page + 1 })) {
    const exists = target >= 1 && target <= last;
    // A button that is disabled outright would lose the focus.
    byId(prefix + id).ariaDisabled = String(!exists);
    byId(prefix + id).onclick = exists ? () => turn(target > 1 ? String(target) : "") : null;
  }
  return shown;
}
