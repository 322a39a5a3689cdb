// The paths between the host's memory and the device's cores, with what was measured on them.
import { h, svg } from "../dom.js";
import { bandwidth, bytes, counted, percent } from "../format.js";
import { grid } from "../grid.js";
import { empty, notes, panel } from "../parts.js";

const [WIDTH, HEIGHT, BOX, TOP, TALL] = [1000, 290, 170, 90, 170];
const PLACES = [10, 415, 820];

const box = (place, title, remark) => svg("g.box",
  svg("rect", { x: PLACES[place], y: TOP, width: BOX, height: TALL, rx: 10 }),
  svg("text.name", { x: PLACES[place] + BOX / 2, y: TOP + TALL / 2 }, title),
  svg("text", { x: PLACES[place] + BOX / 2, y: TOP + TALL / 2 + 20 }, remark));

const head = (x, y, angle) =>
  svg("path.head", { d: "M0 0l-14 -9v18z", transform: `translate(${x} ${y}) rotate(${angle})` });

function caption(x, y, name, row) {
  const rate = row?.bytes_per_second;
  const isMeasured = typeof rate === "number";
  return [
    svg("text.rate", { x, y: y - 14 }, isMeasured ? bandwidth(rate) : ""),
    svg("text", { x, y: y + 23 }, `${name}: ${isMeasured ? detail(row) : row === null ? "not measured" : "none"}`),
  ];
}

function detail(row) {
  if (row.peak_bytes_per_second) return `${percent(row.bytes_per_second / row.peak_bytes_per_second)} of peak`;
  return row.count ? `${bytes(row.bytes)} in ${counted(row.count, "transfer")}` : "on average";
}

/** Between the box at `place` and the next. `row` is null if nothing could have measured it. */
function arrow(place, isRightward, name, row, fastest) {
  const [left, right] = [PLACES[place] + BOX + 6, PLACES[place + 1] - 6];
  const y = TOP + (isRightward ? 48 : TALL - 42);
  const thickness = 2 + 8 * Math.sqrt((row?.bytes_per_second ?? 0) / fastest);
  const d = isRightward ? `M${left} ${y}H${right - 12}` : `M${left + 12} ${y}H${right}`;
  return svg("g.path", { class: !row?.bytes_per_second && "unused" },
    svg("path.line", { d, "stroke-width": thickness }),
    isRightward ? head(right, y, 0) : head(left, y, 180),
    caption((left + right) / 2, y, name, row));
}

function loop(row) {
  const [left, right] = [PLACES[1] + 35, PLACES[1] + BOX - 35];
  const x = right + 140;
  return row?.bytes_per_second > 0 && svg("g.path",
    svg("path.line", { d: `M${left} ${TOP - 6}v-24q0 -14 14 -14H${right - 14}q14 0 14 14v12`, "stroke-width": 3 }),
    head(right, TOP - 6, 90),
    svg("text.rate", { x, y: TOP - 42 }, bandwidth(row.bytes_per_second)),
    svg("text", { x, y: TOP - 22 }, `copy: ${detail(row)}`));
}

function diagram(paths) {
  const at = (name, otherwise) => paths.find((row) => row.path === name) ?? otherwise;
  const fastest = Math.max(1, ...paths.map((row) => row.bytes_per_second ?? 0));
  return svg("svg.diagram", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Memory paths" },
    svg("rect.device", { x: PLACES[1] - 14, y: 6, width: WIDTH - PLACES[1] + 13, height: HEIGHT - 16, rx: 14 }),
    svg("text.corner", { x: WIDTH - 16, y: 28 }, "Device"),
    box(0, "Host memory", ""), box(1, "Device memory", ""), box(2, "Compute units", ""),
    arrow(0, true, "write", at("host to device"), fastest),
    arrow(0, false, "read", at("device to host"), fastest),
    arrow(1, true, "read", at("dram_read", null), fastest),
    arrow(1, false, "write", at("dram_write", null), fastest),
    loop(at("device to device")));
}

export async function memory({ ask }) {
  const transfers = await ask("transfer_paths");
  if (!transfers.rows.length) return empty("No memory traffic was measured.", ...transfers.notes);
  return h(".page", { "data-scrolls": "page" },
    panel("Memory paths", null, diagram(transfers.rows)),
    panel("Transfers", null, grid(transfers), notes(transfers.notes)));
}
