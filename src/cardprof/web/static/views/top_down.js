// The call tree, from the outermost callers down.
import { isReport } from "../ask.js";
import { sheet } from "../grid.js";
import { empty, finder, hint, menu, toggle, toolbar } from "../parts.js";
import { wayFrom } from "../rows.js";
import { state } from "../state.js";
import { pruned } from "../tree.js";

const STEPS = [["function", "Function"], ["module", "Module"], ["category", "Category"]];
const LEAST = [["0.01", "1%"], ["0.001", "0.1%"], ["0.0001", "0.01%"]];

/** Lifts the limit above which the server makes a tree of an even selection of the samples. */
export const everySample = (isWanted) => (isWanted ? { most_stacks: null } : {});

/** What the tree and the flame graph share: the table, and the controls that shape it. */
export async function callTree(ask) {
  const key = STEPS.find(([id]) => id === state().get("by"))?.[0] ?? "function";
  const least = LEAST.find(([share]) => share === state().get("least"))?.[0] ?? "0.001";
  const exact = state().has("exact");
  const question = { group_by: [key], min_share: least * 100, ...everySample(exact) };
  const table = await ask("top_down", question);
  const isThinned = table.notes.some((note) => note.includes("even selection"));
  const controls = !isReport && [
    menu("Steps by", "by", STEPS, key, (by) => ({ by, root: null })),
    menu("Hide under", "least", LEAST, least),
    toggle("Inlined functions", "inline"),
    (exact || isThinned) && toggle("Every sample", "exact"),
  ];
  return { table, key, controls, isThinned };
}

export async function topDown({ ask }) {
  const { table, key, controls, isThinned } = await callTree(ask);
  const text = state().get("find")?.toLowerCase();
  const isFound = (row) => Boolean(text) && row[key].toLowerCase().includes(text);
  const rows = text ? pruned(table.rows, isFound) : table.rows;
  const options = {
    first: key, hide: isThinned ? ["samples"] : [], chosen: rows.findIndex(isFound),
    open: (row) => wayFrom(row, [key]), rowClass: (row) => isFound(row) && "found",
  };
  return [
    toolbar(controls, finder(), hint(!isReport && "Double-click a function for its source and assembly.")),
    text && !rows.length
      ? empty(`No ${key} in this tree has "${text}".`, ...table.notes.filter((note) => note.startsWith("Branches")))
      : sheet({ ...table, rows }, options),
  ];
}
