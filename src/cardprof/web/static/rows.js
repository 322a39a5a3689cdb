// Where a row of samples leads: to its source, or to a filter.
import { isReport } from "./ask.js";
import { h } from "./dom.js";
import { menu } from "./parts.js";
import { filterKey, go, state } from "./state.js";

const PATTERNS = {
  process: (row) => row.pid,
  thread: (row) => row.tid,
  line: (row) => row.file && (row.line ? `${row.file}:${row.line}` : row.file),
};

/** Returns the changes to the address that select only this row, or false if none would. */
export function filterTo(row, keys) {
  const patterns = keys.map((key) => [filterKey(key), PATTERNS[key]?.(row) ?? row[key]]);
  const known = patterns.filter(([, pattern]) => pattern || pattern === 0);
  return known.length > 0 && Object.fromEntries(known);
}

/** Returns the keys that identify a row's function, since several may share a name. */
export const functionOf = (row) => ({ function: row.function, module: row.module, where: row.where });

export const spelt = (row) => [row.function, row.where, "in", row.module].filter(Boolean).join(" ");

export const sourceOf = (row) => ({ view: "source", ...functionOf(row), line: row.line });

export function openRow(row, keys) {
  if (row.function) go(sourceOf(row));
  else if (!isReport && filterTo(row, keys))
    go({ view: "bottom-up", ...filterTo(row, keys) });
}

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
