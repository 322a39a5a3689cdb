// What changed since the baseline, and whether it is more than noise.
import { h } from "../dom.js";
import { cell, printable } from "../format.js";
import { paging, sheet } from "../grid.js";
import { explained, finder, hint, RESET_ROWS, switcher, toolbar } from "../parts.js";
import { filterTo, grouping, groupMenus, wayFrom } from "../rows.js";
import { state } from "../state.js";

const MEASURES = [["shares", "Shares"], ["amounts", "Amounts"], ["launches", "Kernel times"]];

const tone = (row) => (!row.significant ? "same" : row.change > 0 ? "worse" : "better");

function changes(table, keys) {
  const column = table.columns.find((other) => other.key === "change");
  const reach = table.rows.reduce((most, row) => Math.max(most, Math.abs(row.change), row.noise), 0);
  const part = (value) => Math.abs(value) / (reach || 1);
  const change = (row) => h("span.change",
    h("i", { class: row.change < 0 && "down", style: { "--part": part(row.change), "--noise": part(row.noise) } }),
    cell(column.unit === "CHANGE" ? column : { ...column, unit: `SIGNED_${column.unit}` }, row));
  // What is gone has its code only in the baseline.
  const isGone = (row) => (row.after_samples ?? row.after_count) === 0;
  const isInBoth = (row) => !isGone(row) && (row.before_samples ?? row.before_count) !== 0;
  const open = (row) => {
    const way = wayFrom(row, keys);
    return way?.view === "source" ? { ...way, before: isGone(row) && "1" } : !isGone(row) && way;
  };
  return sheet(table, {
    first: keys[0] === "line" ? "file" : keys[0],
    cells: { change, verdict: (row) => h("span.verdict", row.verdict.toLowerCase()) },
    rowClass: tone,
    open,
    filter: (row) => isInBoth(row) && row.function !== "(unnamed)" && filterTo(row, keys),
  });
}

export async function compare({ about, ask }) {
  const measure = MEASURES.find(([id]) => id === state().get("of"))?.[0] ?? "shares";
  const keys = measure === "launches" ? ["kernel"] : grouping();
  const question = { group_by: keys, ...(measure === "amounts" && { absolute: true }), ...paging() };
  const content = await ask(measure === "launches" ? "diff_launches" : "diff", question)
    .then((table) => changes(table, keys), explained);
  return [
    toolbar(switcher("of", MEASURES, measure, RESET_ROWS),
      measure !== "launches" && groupMenus(about.keys), finder(),
      hint(printable(`Before: ${about.baseline}. After: ${about.name}. The grey band is noise.`))),
    content,
  ];
}
