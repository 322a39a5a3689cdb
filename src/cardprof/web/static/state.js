// All that the page shows is decided by the address's fragment, so a link keeps it.

const FILTER = "only.";
const SELECTION = ["time", "event", "inline"];

const WRITE_MS = 150; // Browsers refuse to change the address as often as a held key repeats.
let [unwritten, replaced, writeTimer] = [null, null, null];
addEventListener("hashchange", () => (unwritten = null));

/** A click changes the address some time before "hashchange" tells of it, and must not be undone. */
const due = () => (location.hash === replaced ? unwritten : null);

export const state = () => new URLSearchParams((due() ?? location.hash).slice(1));

/** The address with these changes. Another view keeps only the selection of this one. */
export function href(changes) {
  const next = state();
  if (changes.view) {
    for (const key of [...next.keys()])
      if (!SELECTION.includes(key) && !key.startsWith(FILTER)) next.delete(key);
  }
  for (const [key, value] of Object.entries(changes)) {
    next.delete(key);
    for (const item of [value].flat()) if (item || item === 0) next.append(key, item);
  }
  return `#${next.toString().replaceAll("%3A", ":").replaceAll("%2C", ",")}`;
}

/** Changes the address. `replaces` keeps a small step, such as a zoom, out of the history. */
export function go(changes, replaces = false) {
  write();
  location[replaces ? "replace" : "assign"](href(changes));
}

function write() {
  clearTimeout(writeTimer);
  writeTimer = unwritten && setTimeout(write, WRITE_MS);
  if (due()) history.replaceState(null, "", unwritten);
  unwritten = null;
}

/** Writes into the address what a view has already shown by itself. */
export function remember(changes) {
  [unwritten, replaced] = [href(changes), location.hash];
  if (!writeTimer) write();
}

export const filterKey = (key) => FILTER + key;

export function filters() {
  const found = {};
  for (const [key, value] of state())
    if (key.startsWith(FILTER)) (found[key.slice(FILTER.length)] ??= []).push(value);
  return found;
}

/** Returns the selected time in nanoseconds, or null. The address has seconds, as `--time` does. */
export function timeRange() {
  const [first, last] = (state().get("time") ?? "").split(":").map((s) => Math.round(s * 1e9));
  return first >= 0 && first < last && Number.isFinite(last) ? [first, last] : null;
}

export const timeChange = (range) => ({
  time: range?.map((ns) => (ns / 1e9).toFixed(9).replace(/\.?0+$/, "")).join(":"),
});

/** Returns the current filters, with these patterns in the place of those of their keys. */
export const filtersWith = (patterns) =>
  ({ ...filters(), ...Object.fromEntries(Object.entries(patterns).map(([key, value]) => [key, [String(value)]])) });

export const selection = () => ({
  filters: filters(),
  time_ns: timeRange(),
  event: state().get("event"),
  inline: state().has("inline"),
});
