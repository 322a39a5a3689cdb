// Any table of the command line in a plain grid, so that a new table needs no view of its own.
import { paging, sheet } from "../grid.js";
import { explained, failures, finder, menu, RESET_ROWS, toolbar } from "../parts.js";
import { state } from "../state.js";

// A report keeps these tables only with these options.
const AS_KEPT = { hotspots: { group_by: ["function"] }, imbalance: { with_ranks: true } };

export async function tables({ about, ask }) {
  const [name] = about.tables.find(([known]) => known === state().get("table")) ?? about.tables[0];
  const question = { ...AS_KEPT[name], ...paging(), ...(name === "top_down" && { find: "", top: 0 }) };
  const content = await ask(name, question).then((table) => [failures(table), sheet(table)], explained);
  const chosen = (table) => ({ table, ...RESET_ROWS });
  return [toolbar(menu("cardprof", "table", about.tables, name, chosen), finder()), content];
}
