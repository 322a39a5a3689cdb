// A device's memory: how much was in use, and the traffic on the paths between the host and its cores.
import { isReport } from "../ask.js";
import { h, svg } from "../dom.js";
import { bandwidth, bytes, counted, percent, printable } from "../format.js";
import { grid } from "../grid.js";
import { empty, hint, link, notes, panel } from "../parts.js";
import { codeCells, sourceOf } from "../rows.js";
import { filtersWith, go, state } from "../state.js";
import { frameOf, laneElement, laneHolder, timeAt, TITLES, xOf } from "../tracks.js";

const [WIDTH, HEIGHT, BOX, TOP, TALL] = [1200, 300, 130, 92, 184];
const [UPPER, MIDDLE, LOWER] = [TOP + 46, TOP + TALL / 2, TOP + TALL - 54];
const [MARGIN, WIDEST, SPARE] = [16, 1500, 16]; // Of a page's panels.
const BUSY_SHARE = 0.7;
const ALLOCATIONS = 12;
const PATHS = { l2: "L2 cache", pcie_read: "PCIe, to the device", pcie_write: "PCIe, to the host" };

const head = (x, y, angle) =>
  svg("path.head", { d: "M0 0l-14 -9v18z", transform: `translate(${x} ${y}) rotate(${angle})` });

/** The lines under an arrow. `row` is null if nothing could have measured it. */
function details(row) {
  if (typeof row?.bytes_per_second !== "number") return [row === null ? "not measured" : "none"];
  if (row.count) return [`${bytes(row.bytes)} in ${counted(row.count, "transfer")}`];
  const ofPeak = row.peak_bytes_per_second && `${percent(row.share)} of ${bandwidth(row.peak_bytes_per_second)}`;
  return [ofPeak || bytes(row.bytes), `up to ${bandwidth(row.highest_bytes_per_second)}`];
}

function diagram(title, transfers, counters) {
  const find = (rows, name) => rows.find((row) => row.path === name);
  const measured = (name) => find(counters, name) ?? null;
  const boxes = ["Host memory", "Device memory", ...(measured("l2") ? ["L2 cache"] : []), "Compute units"];
  const leftOf = (at) => 4 + (at * (WIDTH - BOX - 22)) / (boxes.length - 1);
  const fastest = Math.max(1, ...[...transfers, ...counters].map((row) => row.bytes_per_second ?? 0));

  /** Draws an arrow between a box and the next. `ways` has 1 for rightward and -1 for leftward. */
  function arrow(at, y, ways, name, row) {
    const [left, right] = [leftOf(at) + BOX + 6, leftOf(at + 1) - (at ? 6 : 20)];
    const [x, rate] = [(left + right) / 2, row?.bytes_per_second];
    const roomForHead = (way) => (ways.includes(way) ? 12 : 0);
    const d = `M${left + roomForHead(-1)} ${y}H${right - roomForHead(1)}`;
    return svg("g.path", { class: !rate ? "unused" : (row.dram_share ?? row.share) >= BUSY_SHARE && "busy" },
      svg("path.line", { d, "stroke-width": 2 + 8 * Math.sqrt((rate ?? 0) / fastest) }),
      ways.map((way) => (way > 0 ? head(right, y, 0) : head(left, y, 180))),
      svg("text", { x, y: y - 14 }, `${name} `, typeof rate === "number" && svg("tspan.rate", bandwidth(rate))),
      details(row).map((text, line) => svg("text", { x, y: y + 22 + 15 * line }, text)));
  }

  function loop(row) {
    const [left, right] = [leftOf(1) + 28, leftOf(1) + BOX - 28];
    const d = `M${left} ${TOP - 6}v-24q0 -14 14 -14H${right - 14}q14 0 14 14v12`;
    return row?.bytes_per_second > 0 && svg("g.path.copy",
      svg("path.line", { d, "stroke-width": 3 }), head(right, TOP - 6, 90),
      svg("text", { x: right + 20, y: TOP - 42 }, "copy ", svg("tspan.rate", bandwidth(row.bytes_per_second))),
      svg("text", { x: right + 20, y: TOP - 24 }, details(row)));
  }

  return svg("svg.diagram", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Memory paths" },
    svg("rect.device", { x: leftOf(1) - 14, y: 6, width: WIDTH - leftOf(1) + 10, height: HEIGHT - 14, rx: 14 }),
    svg("text.corner", { x: WIDTH - 20, y: 28 }, printable(title)),
    boxes.map((name, at) => svg("g.box",
      svg("rect", { x: leftOf(at), y: TOP, width: BOX, height: TALL, rx: 10 }),
      svg("text.name", { x: leftOf(at) + BOX / 2, y: MIDDLE + 5 }, name))),
    arrow(0, UPPER, [1], "to device", measured("pcie_read") ?? find(transfers, "host to device")),
    arrow(0, LOWER, [-1], "to host", measured("pcie_write") ?? find(transfers, "device to host")),
    arrow(1, UPPER, [1], "read", measured("dram_read")),
    arrow(1, LOWER, [-1], "write", measured("dram_write")),
    measured("l2") && arrow(2, MIDDLE, [1, -1], "both ways", measured("l2")),
    loop(find(transfers, "device to device")));
}

/** Shows how much of each peak was used. DRAM's reads and writes share one. */
function gauges(rows) {
  const dram = rows.filter((row) => row.dram_share !== undefined);
  const others = rows.filter((row) => row.share !== null && !dram.includes(row));
  const gauge = (title, share, peak) => h(".gauge", { class: share >= BUSY_SHARE && "busy" },
    h("span", title), h("i", { style: { "--share": share } }), h("b", percent(share)),
    h("span.faint", `of ${bandwidth(peak)}${share >= BUSY_SHARE ? ": near its peak" : ""}`));
  return h(".gauges",
    dram.length > 0 && gauge("DRAM, read and write", dram[0].dram_share, dram[0].peak_bytes_per_second),
    others.map((row) => gauge(PATHS[row.path] ?? row.path, row.share, row.peak_bytes_per_second)));
}

function paths(about, transfers, counters) {
  const named = (table, what) => table.notes.map((note) => note.replace("narrow this table", `narrow the ${what}`));
  const sentences = [...new Set([...named(transfers, "transfers"), ...named(counters, "counters")])];
  if (!transfers.rows.length && !counters.rows.length) return empty("No memory traffic was measured.", ...sentences);
  const devices = [...Map.groupBy(counters.rows, (row) =>
    about.cards.length > 1 ? `${row.card}: ${row.device}` : row.device)];
  // Transfers are summed over all devices, so they belong in no one device's diagram.
  const diagrams = devices.length
    ? devices.map(([title, rows]) => [gauges(rows), diagram(title, devices.length > 1 ? [] : transfers.rows, rows)])
    : diagram("Device", transfers.rows, []);
  return [diagrams, notes(sentences)];
}

/** The bytes in use over time, and the allocations at their peak or at the point that was clicked. */
async function inUse(about, ask, width) {
  const frame = frameOf(about, Math.min(width - 2 * MARGIN, WIDEST) - SPARE);
  const [card, pid, ...times] = state().getAll("at");
  const narrower = card && { filters: filtersWith({ card, process: pid }), time_ns: times.map(Number) };
  const [lanes, table] = await Promise.all([
    ask("lanes", { only: "memory", pixels: frame.width }), ask("memory", { top: ALLOCATIONS, ...narrower })]);
  if (!lanes.rows.length) return false;
  const onclick = (lane) => (x) =>
    isReport || go({ at: [lane.card, lane.pid, timeAt(frame, x), timeAt(frame, x + 1) + 1] });
  const holder = laneHolder(frame);
  holder.append(...lanes.rows.map((lane) => laneElement(lane, frame, { onclick: onclick(lane) })));
  if (card) holder.append(h(".band.moment", { style: { left: `${TITLES + xOf(frame, +times[0])}px` } }));
  return panel("Device memory in use",
    card ? link("Show the peak", { at: null }) : hint(!isReport && "Click for what was allocated at that time"),
    holder,
    table.rows.length > 0 && grid(table, { cells: codeCells, open: sourceOf, hide: ["line"] }), notes(table.notes));
}

export async function memory({ about, ask, width }) {
  const [transfers, counters, allocated] =
    await Promise.all([ask("transfer_paths"), ask("counted_paths"), inUse(about, ask, width)]);
  const table = (title, content) => content.rows.length > 0 && panel(title, null, grid(content));
  return h(".page", { "data-scrolls": "page", tabindex: -1 },
    allocated, panel("Memory paths", null, paths(about, transfers, counters)),
    table("The device's counters", counters), table("Transfers", transfers));
}
