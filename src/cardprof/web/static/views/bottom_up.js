// The sortable grid of hotspots, with the chosen function's callers beside it.
import { isReport } from "../ask.js";
import { h } from "../dom.js";
import { printable } from "../format.js";
import { grid, paging, sheet } from "../grid.js";
import { empty, finder, hint, later, link, notes, toggle, toolbar } from "../parts.js";
import { filterTo, grouping, groupMenus, openRow, sourceOf, spelt } from "../rows.js";
import { go, remember, state } from "../state.js";
import { everySample } from "./top_down.js";

const SETTLE_MS = 80;
const RARE_SHARE = 0.002; // An even selection of the samples would have too few of such a function.

function callersPane(ask) {
  const pane = h("aside.callers", { "aria-label": "Callers" });
  let timer;
  const tree = (table) => table.rows.length < 2
    ? empty(table.notes.find((note) => note.includes("call stacks")) ?? "No caller was recorded.")
    : [
      grid(table, { hide: ["share", "samples", "module"], open: (row) => go(sourceOf(row)),
        openShare: table.rows[0].total_share / 3 }),
      notes(table.notes.filter((note) => note.includes("even selection"))),
    ];

  function choose(row, isByUser) {
    if (isByUser) remember({ row: spelt(row) });
    clearTimeout(timer);
    const asked = new Promise((resolve) => (timer = setTimeout(resolve, isByUser ? SETTLE_MS : 0)))
      .then(() => ask("callers", { callers: row.function, in_module: row.module, where: row.where,
        ...everySample(row.total_share < RARE_SHARE) }));
    pane.replaceChildren(
      h("header", h("h2", `Callers of ${printable(row.function)}`), link("Source", sourceOf(row))),
      later(asked.then(tree), h(".later.scroller")));
  }
  return { pane, choose };
}

export async function bottomUp({ about, ask }) {
  const keys = grouping();
  const table = await ask("hotspots", { group_by: keys, ...paging() });
  const hasFunctions = keys.includes("function") && table.rows.length > 0;
  const { pane, choose } = hasFunctions ? callersPane(ask) : {};
  return [
    toolbar(groupMenus(about.keys), !isReport && toggle("Inlined functions", "inline"), finder(),
      hint(hasFunctions ? "Double-click a row for its source and assembly." : "")),
    h(".beside",
      sheet(table, {
        first: keys[0] === "line" ? "file" : keys[0],
        choose,
        chosen: table.rows.findIndex((row) => spelt(row) === state().get("row")),
        open: (row) => openRow(row, keys),
        filter: (row) => filterTo(row, keys),
      }),
      pane),
  ];
}
