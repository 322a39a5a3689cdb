// Each kernel under the roof that the GPU's peaks of memory and compute make.
import { svg } from "../dom.js";
import { duration, percent } from "../format.js";
import { sheet } from "../grid.js";
import { short } from "../names.js";
import { legend, toolbar } from "../parts.js";
import { logAxis, plot, point } from "../plot.js";
import { patternsOf } from "../rows.js";
import { href, state } from "../state.js";

const HEIGHT = 330;
const LEAST = 0.001; // A smaller share is drawn as this.
const TINTS = { memory: "--tint-1", compute: "--tint-0", latency: "--tint-4" };

const ratioOf = (row) => Math.min(Math.max(row.compute_share / (row.memory_share || LEAST), LEAST), 1 / LEAST);
const idOf = (row) => patternsOf(row, ["kernel"]).kernel;

/** A kernel at a ratio r of compute to memory can reach at most the share r of the compute peak. */
function drawn(rows, width) {
  const longest = Math.max(...rows.map((row) => row.total_ns), 1);
  const ratios = rows.map(ratioOf);
  const [least, most] = [Math.min(...ratios, 0.2) / 2, Math.max(...ratios, 5) * 2];
  const axes = [
    logAxis("Compute for each use of memory, where 1 is the GPU's own balance", least, most, String),
    logAxis("Share of the compute peak", LEAST, 1.3, (share) => `${+(share * 100).toFixed(1)}%`),
  ];
  const dot = (at) => (row) => {
    const lines = [
      short(row.name), `Bound by ${row.bound}; the busiest unit is ${row.busiest_unit}`,
      `Memory ${percent(row.memory_share)}, compute ${percent(row.compute_share)} of their peaks`,
      `${duration(row.total_ns)} in all, of which the roof would save ${duration(row.saving_ns)}`,
    ];
    const place = at(ratioOf(row), row.compute_share);
    const radius = 3 + 9 * Math.sqrt(row.total_ns / longest);
    const isChosen = idOf(row) === state().get("row");
    return point(place, radius, TINTS[row.bound], lines, href({ row: idOf(row) }), isChosen);
  };
  return plot("Roofline", [width, HEIGHT], axes, (at) => [
    svg("path.roof", { d: `M${at(Math.max(least, LEAST), least)}L${at(1, 1)}L${at(most, 1)}` }),
    rows.toSorted((a, b) => b.total_ns - a.total_ns).map(dot(at)),
  ]);
}

export function roofline(table, options, { width, onShown }) {
  const placed = table.rows.filter((row) => row.bound);
  const chosen = table.rows.findIndex((row) => idOf(row) === state().get("row"));
  const rows = sheet(table, { ...options, chosen, rowClass: (row) => row === table.rows[chosen] && "found" });
  onShown(() => rows.querySelector(".found")?.scrollIntoView({ block: "center" }));
  const left = table.rows.length - placed.length;
  const explanation = `A point's area grows with its time.${left ? ` Without counters, and so not drawn: ${left}.` : ""}`;
  return [
    placed.length > 0 && [
      drawn(placed, Math.min(width - 16, 1100)),
      toolbar(explanation, legend(Object.entries(TINTS).map(([bound, tint]) => [`bound by ${bound}`, tint]))),
    ],
    rows,
  ];
}
