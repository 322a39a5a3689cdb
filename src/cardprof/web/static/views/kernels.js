// The times of kernels, and of the other things that a device did.
import { isReport } from "../ask.js";
import { zoomed } from "../axis.js";
import { tintOfName } from "../colours.js";
import { paging, sheet } from "../grid.js";
import { short } from "../names.js";
import { explained, finder, hint, RESET_ROWS, swatch, switcher, toolbar } from "../parts.js";
import { filterTo, sourceOfKernel } from "../rows.js";
import { state, timeChange } from "../state.js";
import { roofline } from "./roofline.js";

export const tinted = { name: (row) => [swatch(tintOfName(row.name)), short(row.name)] };

function onTimeline(row) {
  const [first, last] = zoomed([row.start_ns, row.end_ns], 3);
  return !isReport && { view: "timeline", ...timeChange([Math.max(first, 0), last]) };
}

// In a narrow window, these leave their room to the names.
const [ROOMY, SPARE_COLUMNS] = [1200, ["min_ns", "p95_ns"]];
const filter = (row) => filterTo(row, ["kernel"]);
// By table: its title, its hint, and the options of its grid.
const TABLES = {
  kernels: ["Kernels", "Double-click a kernel for its source and assembly.", { open: sourceOfKernel, filter }],
  roofline: ["Roofline", "Click a point for its row.", { cells: {}, open: sourceOfKernel, filter }],
  launches: ["Launches", "Double-click a launch to see it on the timeline.", { open: onTimeline, filter }],
  transfers: ["Transfers"],
  tasks: ["Tasks"],
  devices: ["Devices"],
  builds: ["Builds", "", { first: "kernels" }],
};

export async function kernels(page) {
  const names = Object.keys(TABLES).filter((name) => name !== "roofline" || page.about.has_roofline);
  const name = names.find((id) => id === state().get("table")) ?? "kernels";
  const [, advice, more] = TABLES[name];
  const options = { cells: tinted, hide: page.width < ROOMY ? SPARE_COLUMNS : [], ...more };
  const laidOut = (table) => (name === "roofline" ? roofline(table, options, page) : sheet(table, options));
  const choices = names.map((id) => [id, TABLES[id][0]]);
  return [
    toolbar(switcher("table", choices, name, RESET_ROWS), finder(), hint(!isReport && advice)),
    await page.ask(name, paging()).then(laidOut, explained),
  ];
}
