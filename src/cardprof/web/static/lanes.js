// Draws one lane of the timeline, and says what lies under the pointer.
import { neighbours, tintOfName, tintOfPart } from "./colours.js";
import { label } from "./dom.js";
import { bandwidth, brief, bytes, count, counted, decimal, duration, moment, percent } from "./format.js";
import { short } from "./names.js";

const LEVEL = 20;
const PAD = 3;
const MOST_LINES = 8;
const PALE = "rgb(255 255 255 / 45%)";

export function heightOf(lane) {
  if (lane.shape === "marks") return lane.levels.length * LEVEL + 2 * PAD;
  return { Overview: lane.device ? 24 : 48, Counters: 36, "GPU counters": 30, "Device memory": 44 }[lane.group] ?? 22;
}

const totals = (lane) =>
  lane.series[0].values.map((_, at) => lane.series.reduce((sum, s) => sum + s.values[at], 0));

/** The values at the bottom and the top of the lane. */
export function scaleOf(lane) {
  const values = lane.shape === "stack" ? totals(lane) : [...lane.values, ...(lane.peaks ?? [])];
  return [Math.min(0, ...values), Math.max(lane.most ?? 0, ...values)];
}

/** Returns a value as text, in the lane's unit. */
export function amount(lane, value, write = decimal) {
  if (lane.unit === "ns/s") return `${(value / 1e9).toFixed(2)} cores`;
  if (lane.unit === "running") return `${percent(value)} running`;
  if (lane.unit === "share") return percent(value);
  if (lane.unit === "bytes") return bytes(value);
  if (lane.unit === "bytes/s") return bandwidth(value);
  if (lane.unit === "commands" && write(value) === "1") return "1 command";
  const unit = lane.unit ?? "";
  return write(value) + (/^[a-z]/i.test(unit) ? ` ${unit}` : unit);
}

/** Returns the short text beside a lane's title that says how high the lane goes. */
export function topOfScale(lane) {
  if (lane.shape === "marks") return "";
  if (lane.key === "stall") return "by stall reason";
  if (lane.peak) return `of ${bandwidth(lane.peak)}`;
  return `up to ${amount(lane, scaleOf(lane)[1], brief)}`.replace(/ [\w-]{5,}\/s$/, "/s");
}

function area(context, values, width, yOf, base) {
  const step = width / values.length;
  context.beginPath();
  context.moveTo(0, base);
  values.forEach((value, at) => {
    const y = value === null ? base : yOf(value);
    context.lineTo(at * step, y);
    context.lineTo((at + 1) * step, y);
  });
  context.lineTo(width, base);
  context.fill();
}

function drawAmounts(context, lane, { width, height, colour }) {
  const [low, high] = scaleOf(lane);
  const yOf = (value) => height - ((value - low) / (high - low || 1)) * (height - PAD);
  if (lane.shape === "level") {
    const tint = lane.is_waiting ? "--waiting" : lane.peaks ? "--tint-5" : lane.device ? "--tint-4" : "--busy";
    context.fillStyle = colour(tint);
    context.globalAlpha = 0.35;
    if (lane.peaks) area(context, lane.peaks, width, yOf, yOf(0));
    context.globalAlpha = lane.peaks ? 0.7 : 1;
    area(context, lane.values, width, yOf, yOf(0));
    context.globalAlpha = 1;
    return;
  }
  let tops = totals(lane);
  for (const series of lane.series.toReversed()) {
    context.fillStyle = colour(tintOfPart(lane.key, series.name));
    area(context, tops, width, yOf, height);
    tops = tops.map((top, at) => top - series.values[at]);
  }
}

/** Draws marks that are too small to see one by one, as a bar for each pixel. */
function drawDense(context, level, top, { width, colour }) {
  const step = width / level.busy.length;
  const tints = level.names.map((name) => colour(tintOfName(name)));
  const isPale = neighbours();
  level.busy.forEach((busy, at) => {
    if (level.labels[at] < 0) return;
    const tall = Math.max(3, Math.min(busy, 1) * (LEVEL - 2));
    for (const style of [tints[level.labels[at]], ...(isPale(level.names[level.labels[at]]) ? [PALE] : [])]) {
      context.fillStyle = style;
      context.fillRect(at * step, top + LEVEL - 1 - tall, Math.ceil(step), tall);
    }
  });
  context.fillStyle = colour("--bad");
  level.outliers?.forEach((found, at) => found && context.fillRect(at * step, top - 1, step, 3));
}

function drawMarks(context, level, top, { width, colour, range: [first, last] }) {
  const xOf = (ns) => Math.min(Math.max(((ns - first) / (last - first)) * width, -2), width + 2);
  context.fillStyle = colour("--waiting");
  for (const { queued_ns: queued, start_ns: start } of level.marks) {
    if (queued === undefined || xOf(start) - xOf(queued) < 2) continue;
    context.fillRect(xOf(queued), top + LEVEL / 2 - 1, xOf(start) - xOf(queued), 2);
    context.fillRect(xOf(queued), top + LEVEL / 2 - 4, 1, 8);
  }
  const isPale = neighbours();
  for (const mark of level.marks) {
    const x = xOf(mark.start_ns);
    const long = xOf(mark.end_ns) - x;
    context.fillStyle = colour(tintOfName(mark.name));
    context.beginPath();
    context.roundRect(x, top + 1, Math.max(long > 3 ? long - 1 : long, 1), LEVEL - 2, long > 6 ? 2 : 0);
    context.fill();
    context.fillStyle = PALE;
    if (isPale(mark.name)) context.fill();
    context.fillStyle = colour("--on-tint");
    label(context, short(mark.name), Math.max(x, 0) + 4, top + LEVEL / 2 + 0.5, long - 8);
    context.fillStyle = colour("--bad");
    if (mark.outlier) context.fillRect(x, top - 1, Math.max(long - 1, 1), 3);
  }
}

/** Draws a lane. `frame` has the `width`, the `height`, the time `range` and a `colour` function. */
export function drawLane(context, lane, frame) {
  if (lane.shape !== "marks") return drawAmounts(context, lane, frame);
  lane.levels.forEach((level, at) => {
    if (level.busy) drawDense(context, level, PAD + at * LEVEL, frame);
    drawMarks(context, level, PAD + at * LEVEL, frame);
  });
}

const binOf = (values, part) => Math.min(Math.floor(part * values.length), values.length - 1);
const levelAt = (lane, y) =>
  lane.levels[Math.min(Math.max(Math.floor((y - PAD) / LEVEL), 0), lane.levels.length - 1)];

/** The mark under a point, or within two pixels of it. */
export function markAt(lane, x, y, { width, range: [first, last] }) {
  if (lane.shape !== "marks") return undefined;
  const pixelNs = (last - first) / width;
  const ns = first + x * pixelNs;
  const near = (slack) => (mark) => mark.start_ns - slack <= ns && ns <= mark.end_ns + slack;
  const { marks } = levelAt(lane, y);
  return marks.findLast(near(0)) ?? marks.find(near(2 * pixelNs));
}

/** Returns whether a point has spans that are too small to be told apart. */
export function isCrowdedAt(lane, x, y, { width }) {
  const level = lane.shape === "marks" && levelAt(lane, y);
  return Boolean(level.busy) && level.labels[binOf(level.busy, x / width)] >= 0;
}

/** Returns the top and the height, within its lane, of the mark of this row of the trace. */
export function bandOf(lane, row) {
  const at = lane.levels.findIndex((level) => level.marks.some((mark) => mark.row === row));
  return [PAD + Math.max(at, 0) * LEVEL, LEVEL];
}

function describeMark(mark) {
  const length = mark.end_ns - mark.start_ns;
  return [
    short(mark.name),
    `${duration(length)}, from ${moment(mark.start_ns)}`,
    mark.queued_ns !== undefined && `Waited ${duration(mark.start_ns - mark.queued_ns)} in the queue`,
    mark.bytes > 0 && bytes(mark.bytes),
    mark.outlier && "An outlier: far slower than others of its kind",
  ];
}

/** The lines of a tooltip, if there is anything to tell. */
export function describe(lane, x, y, frame) {
  const part = Math.max(x / frame.width, 0);
  if (lane.shape === "level") {
    const at = binOf(lane.values, part);
    const [value, peak] = [lane.values[at], lane.peaks?.[at]];
    if (value === null) return undefined;
    const ofPeak = lane.peak && `${percent(Math.min(value / lane.peak, 1))} of the device's peak`;
    return [lane.title, amount(lane, value), ofPeak, peak > value && `Highest: ${amount(lane, peak)}`];
  }
  if (lane.shape === "stack") {
    const at = binOf(lane.series[0].values, part);
    const seen = lane.series.filter((series) => series.values[at]);
    const whole = seen.reduce((sum, { values }) => sum + values[at], 0);
    const write = (value) => (lane.key === "stall" ? percent(value / whole) : amount(lane, value, count));
    const lines = seen.sort((a, b) => b.values[at] - a.values[at]).slice(0, MOST_LINES)
      .map(({ name, values }) => `${name}: ${write(values[at])}`);
    return [lane.title, ...(lines.length ? lines : ["No samples"])];
  }
  const mark = markAt(lane, x, y, frame);
  if (mark) return describeMark(mark);
  const level = levelAt(lane, y);
  const at = level.busy && binOf(level.busy, part);
  if (!level.busy || level.labels[at] < 0) return undefined;
  return [
    `${short(level.names[level.labels[at]])}${level.counts[at] > 1 ? ", among others" : ""}`,
    `${count(level.counts[at])} began here; ${percent(Math.min(level.busy[at], 1))} busy`,
    level.outliers?.[at] > 0 && counted(level.outliers[at], "outlier"),
    "Zoom in to see each",
  ];
}
