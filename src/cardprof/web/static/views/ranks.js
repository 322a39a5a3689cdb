// How each function's time differs between the ranks of a job.
import { h } from "../dom.js";
import { cell, printable } from "../format.js";
import { grid } from "../grid.js";
import { heatMap } from "../heat.js";
import { kindTag, short } from "../names.js";
import { empty, hint, notes, panel } from "../parts.js";
import { codeCells, filterTo, sourceOf } from "../rows.js";

const ROWS = 25;

export async function ranks({ ask }) {
  const table = await ask("imbalance", { with_ranks: true, order_by: "max", top: ROWS });
  if (!table.rows.length) return empty(...table.notes);
  const column = table.columns.find(({ key }) => key === "max");
  const most = Math.max(...table.rows.map((row) => row.max), 1);
  function cellAt(number, place) {
    const row = table.rows[number];
    const [rank, amount] = row.ranks[place];
    const text = cell(column, { max: amount });
    const only = filterTo({ ...row, rank }, ["rank", "function"]);
    const title = `${short(row.function)} on rank ${rank}: ${text}`;
    return amount ? { text, title, level: amount / most, changes: only && { view: "bottom-up", ...only } } : undefined;
  }
  const names = table.rows.map((row) => h("span", { title: printable(row.function) }, kindTag(row), codeCells.function(row)));
  const numbers = table.rows[0].ranks.map(([rank]) => String(rank));
  return h(".page", { "data-scrolls": "page", tabindex: -1 },
    panel("Ranks by function", hint(`The ${table.rows.length} functions of which some rank has most`),
      heatMap("Ranks by function", "Rank", names, numbers, cellAt)),
    panel("Imbalance", null, grid(table, { cells: codeCells, open: sourceOf }), notes(table.notes)));
}
