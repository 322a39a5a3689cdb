// Shows the selection, and lets the user take it apart or add to it.
import { isReport } from "./ask.js";
import { h } from "./dom.js";
import { duration, moment, printable } from "./format.js";
import { hint } from "./parts.js";
import { titleOfKey } from "./rows.js";
import { filterKey, filters, go, timeRange } from "./state.js";

function chip(title, text, removal) {
  const remove = h("button", { "aria-label": `Remove the filter by ${title}`, onclick: () => go(removal) }, "×");
  return h("span.chip", { title: text }, h("b", title), h("span", printable(text)), !isReport && remove);
}

function filterInput(keys) {
  const key = h("select", { "aria-label": "Filter by" },
    keys.map((name) => h("option", { value: name, selected: name === "function" }, titleOfKey(name))));
  const onkeydown = ({ key: pressed, target }) => {
    if (pressed !== "Enter" || !target.value.trim()) return;
    go({ [filterKey(key.value)]: [...(filters()[key.value] ?? []), target.value.trim()] });
  };
  const placeholder = "name or pattern*";
  return h(".adder", "Filter", key, h("input", { "aria-label": "Filter", placeholder, onkeydown }));
}

/** Returns the changes to the address that remove the whole selection. */
export const cleared = () =>
  Object.fromEntries(["time", ...Object.keys(filters()).map(filterKey)].map((key) => [key, null]));

export function chips(about) {
  const chosen = isReport ? about.selection : { filters: filters(), time_ns: timeRange() };
  const items = Object.entries(chosen.filters ?? {}).flatMap(([key, values]) =>
    values.map((value) =>
      chip(titleOfKey(key), value, { [filterKey(key)]: values.filter((other) => other !== value) })));
  if (chosen.time_ns) {
    const [first, last] = isReport ? about.range : chosen.time_ns;
    const [from, to] = [first, last].map((ns) => moment(ns, (last - first) / 100));
    items.unshift(chip("Time", `${from} to ${to} (${duration(last - first)})`, { time: null }));
  }
  if (isReport) return [items, hint("A saved report. To zoom and filter, open the result with cardprof view.")];
  return [
    items.length ? items : hint("The whole session. Drag across the strip to select a time."),
    items.length > 1 && h("button.plain", { onclick: () => go(cleared()) }, "Clear all"),
    filterInput(about.keys),
  ];
}
