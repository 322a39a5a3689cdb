// Any table of the command line in a plain grid, so that a new table needs no view of its own.
import { paging, sheet } from "../grid.js";
import { explained, failures, finder, menu, toolbar } from "../parts.js";
import { state } from "../state.js";

export async function tables({ about, ask }) {
  const [name] = about.tables.find(([known]) => known === state().get("table")) ?? about.tables[0];
  // A report keeps the hotspots once for each key.
  const question = { ...(name === "hotspots" && { group_by: ["function"] }), ...paging() };
  const content = await ask(name, question).then((table) => [failures(table), sheet(table)], explained);
  const chosen = (table) => ({ table, sort: null, ascending: null, rows: null });
  return [toolbar(menu("cardprof", "table", about.tables, name, chosen), finder()), content];
}
