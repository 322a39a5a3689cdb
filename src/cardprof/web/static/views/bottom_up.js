// The sortable grid of hotspots, with the chosen function's callers beside it.
import { canAsk, isReport } from "../ask.js";
import { fill, h } from "../dom.js";
import { printable } from "../format.js";
import { grid, paging, sheet } from "../grid.js";
import { short } from "../names.js";
import { caveats, empty, finder, hint, later, link, toggle, toolbar } from "../parts.js";
import { filterTo, grouping, groupMenus, patternsOf, sourceOf, spelt, wayFrom } from "../rows.js";
import { filtersWith, remember, state } from "../state.js";
import { everySample } from "./top_down.js";

const SETTLE_MS = 80;
const RARE_SHARE = 0.002; // An even selection of the samples would have too few of such a function.

const CODE_KEYS = ["function", "module", "category"];

export function callersTree(table) {
  if (table.rows.length < 2)
    return empty(table.notes.find((note) => note.includes("call stacks")) ?? "No caller was recorded.");
  const hide = ["share", "samples", "module", "total_period"];
  return [grid(table, { hide, open: sourceOf, openShare: table.rows[0].total_share / 3 }), caveats(table)];
}

/** Returns what tells a row from the others of its function, such as its thread. */
const idOf = (row, keys) => [spelt(row), ...Object.values(patternsOf(row, keys))].join(" ");

/** `keys` are those by which the function's rows differ. */
function callersPane(ask, keys) {
  const pane = h("aside.callers", { "aria-label": "Callers" });
  let timer;

  function choose(row, isByUser) {
    if (isByUser) remember({ row: idOf(row, keys) });
    clearTimeout(timer);
    const patterns = patternsOf(row, keys);
    const question = { callers: row.function, in_module: row.module, where: row.where,
      filters: filtersWith(patterns), ...everySample(row.total_share < RARE_SHARE) };
    const tree = () => new Promise((resolve) => (timer = setTimeout(resolve, isByUser ? SETTLE_MS : 0)))
      .then(() => ask("callers", question)).then(callersTree);
    const scope = keys.map((key) => (key in patterns ? `${key} ${patterns[key]}` : `any ${key}`)).join(", ");
    fill(pane,
      h("header", h("h2", `Callers of ${short(row.function)}`), sourceOf(row) && link("Source", sourceOf(row))),
      scope && h("p.lead", `In ${printable(scope)}`),
      canAsk("callers", question)
        ? later(tree(), h(".later.scroller"))
        : empty("A report has the callers of only its hottest functions.", "`cardprof view` has them all."));
  }
  return { pane, choose };
}

export async function bottomUp({ about, ask }) {
  const keys = grouping();
  const table = await ask("hotspots", { group_by: keys, ...paging() });
  const hasFunctions = keys.includes("function") && table.rows.length > 0;
  const others = keys.filter((key) => !CODE_KEYS.includes(key));
  const { pane, choose } = hasFunctions ? callersPane(ask, others) : {};
  return [
    toolbar(groupMenus(about.keys), !isReport && toggle("Inlined functions", "inline"), finder(),
      hint(hasFunctions && !isReport && "Double-click a row for its source and assembly.")),
    h(".beside",
      sheet(table, {
        first: keys[0] === "line" ? "file" : keys[0],
        choose,
        chosen: table.rows.findIndex((row) => idOf(row, others) === state().get("row")),
        open: (row) => wayFrom(row, keys),
        filter: (row) => filterTo(row, keys),
      }),
      pane),
  ];
}
