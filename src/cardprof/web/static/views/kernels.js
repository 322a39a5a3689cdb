// The times of kernels, and of the other things that a device did.
import { isReport } from "../ask.js";
import { zoomed } from "../axis.js";
import { tintOfName } from "../colours.js";
import { printable } from "../format.js";
import { paging, sheet } from "../grid.js";
import { explained, finder, hint, swatch, switcher, toolbar } from "../parts.js";
import { sourceOf } from "../rows.js";
import { filterKey, go, state, timeChange } from "../state.js";

const TABLES = [
  ["kernels", "Kernels"], ["launches", "Launches"], ["transfers", "Transfers"],
  ["devices", "Devices"], ["builds", "Builds"],
];
const HINTS = {
  kernels: "Double-click a kernel for its source and assembly.",
  launches: isReport ? "" : "Double-click a launch to see it on the timeline.",
};

export const tinted = { name: (row) => [swatch(tintOfName(row.name)), printable(row.name)] };

function showOnTimeline(row) {
  const [first, last] = zoomed([row.start_ns, row.end_ns], 3);
  go({ view: "timeline", ...timeChange([Math.max(first, 0), last]) });
}

export async function kernels({ ask }) {
  const name = TABLES.find(([id]) => id === state().get("table"))?.[0] ?? "kernels";
  const filter = (row) => ({ [filterKey("kernel")]: row.name });
  const options = {
    kernels: { open: (row) => go(sourceOf({ function: row.name })), filter },
    launches: { open: !isReport && showOnTimeline, filter },
    builds: { first: "kernels" },
  }[name];
  const content = await ask(name, paging())
    .then((table) => sheet(table, { cells: tinted, ...options }), explained);
  const reset = { sort: null, ascending: null, rows: null };
  return [toolbar(switcher("table", TABLES, name, reset), finder(), hint(HINTS[name])), content];
}
