// Where a row leads: to its source, or to a filter.
import { canAsk, isReport } from "./ask.js";
import { h } from "./dom.js";
import { placeOf, short } from "./names.js";
import { link, menu } from "./parts.js";
import { filterKey, go, state } from "./state.js";

const qualified = (name, qualifier) => name && (qualifier ? `${name} [${qualifier}]` : name);

// By key: the filters that keep only one row of a table that is grouped by it.
const FILTERS = {
  process: (row) => ({ process: row.pid ?? row.process }), // A comparison has no ids.
  thread: (row) => ({ thread: row.tid ?? row.thread }),
  line: (row) => ({ line: row.file && (row.line ? `${row.file}:${row.line}` : row.file) }),
  function: (row) => ({ function: qualified(row.function, row.where), module: row.module }),
  kernel: (row) => ({ kernel: qualified(row.kernel ?? row.name, row.variant) }),
};

/** Returns, by key, the pattern that selects only this row. */
export const patternsOf = (row, keys) => Object.fromEntries(keys
  .flatMap((key) => Object.entries(FILTERS[key]?.(row) ?? { [key]: row[key] }))
  .filter(([, pattern]) => pattern || pattern === 0));

/** Returns the changes to the address that select only this row, or false if none would. */
export function filterTo(row, keys) {
  const patterns = Object.entries(patternsOf(row, keys));
  return !isReport && patterns.length > 0
    && Object.fromEntries(patterns.map(([key, pattern]) => [filterKey(key), pattern]));
}

export const spelt = (row) => [row.function, row.where, "in", row.module].filter(Boolean).join(" ");

/** Returns the question for the source of a row, or of the keys of an address. */
export const sourceQuestion = (row) => ({
  function: row.function ?? "", module: row.module ?? "", where: row.where ?? "",
  file: row.file ?? "", line: +row.line || 0,
});

/** Returns the changes to the address that show a row's function or line, or false if none can. */
export function sourceOf(row) {
  const question = sourceQuestion(row);
  const isCode = question.function ? !["[no user code]", "(unnamed)"].includes(row.function) : question.line > 0;
  // A row of another event than the page's takes it along. A report cannot change its own.
  const event = row.event && { [isReport ? "of" : "event"]: row.event };
  return isCode && canAsk("source", { ...question, event: row.event })
    && { view: "source", ...question, line: question.line || null, ...event };
}

export const sourceOfKernel = (row) => sourceOf({ function: row.kernel ?? row.name, where: row.variant });

/** Returns where a row of samples leads: to its source, or else to its functions. */
export const wayFrom = (row, keys) =>
  (row.function || row.line ? sourceOf(row) : keys.includes("kernel") && sourceOfKernel(row))
  || (!row.function && filterTo(row, keys) && { view: "bottom-up", ...filterTo(row, keys) });

export const follow = (changes) => changes && go(changes);

/** Returns a text as a link, or as it is if there is nowhere to go. */
export const linkIf = (text, changes) => (changes ? link(text, changes) : text);

/** The renderers of the cells that name a function and a line, each as a link. */
export const codeCells = {
  function: (row) => (row.function ? linkIf(short(row.function), sourceOf(row)) : "–"),
  file: (row) => linkIf(placeOf(row), row.file && sourceOf(row)),
};

export const titleOfKey = (key) => (key === "cpu" ? "CPU" : key[0].toUpperCase() + key.slice(1));

export const grouping = () => (state().get("by") || "function").split(",");

/** Two menus, for the first key and an optional second. */
export function groupMenus(keys) {
  const [first, second = ""] = grouping();
  const options = keys.map((key) => [key, titleOfKey(key)]);
  const by = (...chosen) =>
    ({ by: [...new Set(chosen)].filter(Boolean).join(","), sort: null, ascending: null, row: null });
  const others = [["", "nothing"], ...options.filter(([key]) => key !== first)];
  return h(".fields",
    menu("Group by", "by", options, first, (key) => by(key, second)),
    !isReport && menu("and", "and-by", others, second, (key) => by(first, key)));
}
