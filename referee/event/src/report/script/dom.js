// Making elements. All text goes in as text nodes, since much of it is a guest's.

/** @typedef {Node | string} Child */

/** Rows of a summary. The filters reach the rest. */
const SUMMARY_ROWS_SHOWN = 200;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number} number */
export const count = (number) => number.toLocaleString("en");
export const { compare } = new Intl.Collator("en", { numeric: true });

/**
 * @param {string} tag
 * @param {string} classes
 * @param {Child[]} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  element.className = classes;
  element.append(...children);
  return element;
}

/**
 * Makes an element do something when it is clicked, unless the click ends a selection of its text.
 * @param {HTMLElement} element
 * @param {() => void} action
 */
export function onClick(element, action) {
  element.addEventListener("click", (event) => {
    event.preventDefault();
    const selection = getSelection();
    const isSelecting = event.detail > 0 && !selection?.isCollapsed && element.contains(selection?.anchorNode ?? null);
    if (!isSelecting) action();
  });
  return element;
}

/**
 * Names a control, so that it can get the focus back when it has been made anew.
 * @param {HTMLElement} control
 * @param {string} key
 */
export function keyed(control, key) {
  control.dataset.key = key;
  return control;
}

/** @param {string} key */
export function byKey(key) {
  return /** @type {?HTMLElement} */ (document.querySelector(`[data-key="${CSS.escape(key)}"]`));
}

/**
 * @param {string} classes
 * @param {string} key
 * @param {() => void} action
 * @param {Child[]} children
 */
export function button(classes, key, action, ...children) {
  return keyed(onClick(make("button", classes, ...children), action), key);
}

/**
 * A cell that is shown with its title on a narrow screen, where the columns are gone.
 * @param {string} tag
 * @param {string} title
 * @param {Child[]} children
 */
export function titled(tag, title, ...children) {
  const cell = make(tag, "", ...children.filter(Boolean));
  cell.dataset.title = title;
  return cell;
}

/**
 * Numbers go to the right, and so do their titles.
 * @param {string[]} titles
 * @param {(Child | number)[][]} rows
 */
export function table(titles, rows) {
  if (rows.length === 0) return make("p", "faint", "None.");
  const side = (/** @type {number} */ column) => (typeof rows[0][column] === "number" ? "number" : "");
  const cell = (/** @type {Child | number} */ it, /** @type {number} */ column) =>
    Object.assign(titled("td", titles[column], typeof it === "number" ? count(it) : it), { className: side(column) });
  const head = make("tr", "titles", ...titles.map((title, column) => make("th", side(column), title)));
  const body = rows.slice(0, SUMMARY_ROWS_SHOWN).map((row) => make("tr", "", ...row.map(cell)));
  const rest = rows.length > body.length ? `And ${count(rows.length - body.length)} more.` : "";
  return make("div", "", make("table", "", head, ...body), rest);
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string[]} names
 * @returns {[string, T[]][]} in order of name
 */
export function groups(items, names) {
  /** @type {Map<string, T[]>} */
  const all = new Map();
  for (const item of items) {
    for (const name of names(item)) (all.get(name) ?? all.set(name, []).get(name))?.push(item);
  }
  return [...all].sort(([a], [b]) => compare(a, b));
}
