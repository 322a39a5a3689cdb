// How each unit of a table's columns is written.

export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: 0 });
export const counted = (number, noun, plural = `${noun}s`) =>
  `${count(number)} ${number === 1 ? noun : plural}`;
export const percent = (share) =>
  share > 0 && share < 0.0005 ? "<0.1%" : `${(share * 100).toFixed(1)}%`;
const signed = (write) => (value) => (value < 0 ? "−" : "+") + write(Math.abs(value));

function scaled(value, units, step = 1000) {
  let at = 0;
  for (; Math.abs(value) >= step && at < units.length - 1; at++) value /= step;
  return `${at ? value.toFixed(2) : Math.round(value)} ${units[at]}`;
}

export const duration = (ns) => scaled(ns, ["ns", "µs", "ms", "s"]);
export const bytes = (size) => scaled(size, ["B", "kB", "MB", "GB", "TB"]);
export const bandwidth = (rate) => `${bytes(rate)}/s`;
export const decimal = (value) =>
  Math.abs(value) < 1000 && !Number.isInteger(value) ? value.toFixed(2) : count(value);
export const brief = (value) =>
  value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }).replace("B", "G");

/** A time since the start, with enough digits to tell apart two that differ by `stepNs`. */
export function moment(ns, stepNs = 1000) {
  const digits = Math.min(Math.max(Math.ceil(9 - Math.log10(stepNs) - 1e-9), 0), 9);
  return `${(ns / 1e9).toFixed(digits)} s`;
}

// Control characters and direction overrides would hide or reorder what follows them.
const UNSAFE = /[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
export const printable = (value) =>
  String(value).replace(UNSAFE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const sentence = (text) =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

const UNITS = {
  COUNT: count,
  SHARE: percent,
  BAR: percent,
  CHANGE: signed((share) => `${(share * 100).toFixed(1)}%`),
  SIGNED_COUNT: signed(count),
  SIGNED_NANOSECONDS: signed(duration),
  NANOSECONDS: duration,
  MOMENT: moment,
  BYTES: bytes,
  BYTES_A_SECOND: bandwidth,
  DECIMAL: decimal,
  FLAG: (value) => (value ? "yes" : ""),
};

export function cell(column, row) {
  const value = row[column.key];
  if (row.unavailable?.[column.key]) return "n/a";
  if (value === null || value === undefined) return column.key === "lost" ? "unknown" : "–";
  if (column.unit in UNITS) return UNITS[column.unit](value);
  if (Array.isArray(value)) return printable(value.join(", "));
  if (typeof value !== "object") return printable(value);
  return printable(Object.entries(value).map(([key, item]) => `${key}=${item}`).join(", "));
}
