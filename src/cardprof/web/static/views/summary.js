// Where the time went, what to try, and whether anything is missing.
import { isReport } from "../ask.js";
import { tintOfName, tintOfPart } from "../colours.js";
import { h } from "../dom.js";
import { count, counted, duration, percent, printable } from "../format.js";
import { grid } from "../grid.js";
import { empty, failures, later, link, notes, panel, prose, recordingNotes, swatch, toggle } from "../parts.js";
import { filterTo, openRow, sourceOf } from "../rows.js";
import { go, state, timeRange } from "../state.js";

const ROWS = 8;
const USES = { compute: "--tint-0", transfer: "--tint-1", synchronisation: "--tint-4", idle: "--tint-none" };

function figure(title, value, caption, tone = "") {
  return h(".figure", { class: tone }, h("span", title), h("strong", value), h("small", caption));
}

function figures(about, row, kernels) {
  const [first, last] = timeRange() ?? about.range;
  const isWhole = last - first >= about.length_ns;
  const isSampled = row.total_ns === null;
  const lost = row.lost_at_least;
  const lostTrace = row.lost_trace_records > 0 && counted(row.lost_trace_records, "trace record");
  return h(".figures",
    figure("Elapsed", duration(last - first),
      isWhole ? `on ${printable(about.cards.join(", "))}` : `of ${duration(about.length_ns)}`),
    isSampled
      ? figure("Samples", count(row.samples), row.event && `of ${printable(row.event)}`)
      : figure("Time", duration(row.total_ns), `of ${printable(row.event)}`),
    figure("Kernels", count(kernels.row_count), link("launches and transfers", { view: "kernels" })),
    figure("Named", row.samples ? percent(1 - row.unnamed_share) : "–",
      row.unnamed_share
        ? link(`why ${percent(row.unnamed_share)} has no name`, { view: "symbols" })
        : row.samples > 0 && (isSampled ? "every sample" : "all of it"),
      row.unnamed_share >= 0.01 ? "warns" : ""),
    figure("Lost", row.is_loss_known ? count(lost) : lost ? `≥ ${count(lost)}` : "unknown",
      lostTrace ? `samples, and ${lostTrace}` : "samples, in the whole session",
      lost || lostTrace ? "warns" : ""));
}

const split = (parts) => h(".split", parts.filter(([share]) => share > 0).map(([share, tint, title]) =>
  h("i", { title, style: { flex: `${share} 0 0`, background: `var(${tint})` } })));

/** The table with only these columns. */
const narrowed = (table, ...keys) =>
  ({ ...table, columns: table.columns.filter((column) => keys.includes(column.key)) });

function parts(table, key) {
  const rows = table.rows.filter((row) => row.share);
  if (!rows.length) return empty(table.notes[0]);
  const tintOf = (row) => tintOfPart(key, row[key]);
  return [
    split(rows.map((row) => [row.share, tintOf(row), row[key]])),
    grid(narrowed({ ...table, rows: rows.slice(0, ROWS) }, key, "share", "samples"), {
      cells: { [key]: (row) => [swatch(tintOf(row)), printable(row[key] ?? "unknown")] },
      open: (row) => openRow(row, [key]),
      filter: (row) => filterTo(row, [key]),
    }),
  ];
}

function functions(table) {
  const rows = table.rows.filter((row) => row.share);
  if (!rows.length) return empty(table.notes[0]);
  const cells = { function: (row) => link(printable(row.function), sourceOf(row)) };
  const open = (row) => go(sourceOf(row));
  return grid(narrowed({ ...table, rows }, "function", "module", "share"), { cells, open });
}

function device(row) {
  const uses = Object.entries(USES).map(([use, tint]) =>
    [row[`${use}_ns`] / (row.span_ns || 1), tint, use]);
  return h(".device", h("span.faint", printable(row.device)), split(uses),
    h(".legend", uses.filter(([share]) => share > 0).map(([share, tint, use]) =>
      h("span", swatch(tint), `${use} ${percent(share)}`))));
}

function topKernels(table, devices) {
  if (!table.rows.length) return empty(...table.notes);
  const source = (row) => sourceOf({ function: row.name });
  return [
    grid(narrowed(table, "name", "share", "count", "total_ns", "mean_ns"), {
      cells: { name: (row) => [swatch(tintOfName(row.name)), link(printable(row.name), source(row))] },
      open: (row) => go(source(row)),
    }),
    devices.rows.map(device),
  ];
}

function advice(table) {
  if (!table.rows.length && !table.failures.length)
    return empty(...(table.notes.length ? table.notes : ["A quick look found nothing."]));
  // Without instructions, the line may be the one that launched the function.
  const codeOf = (row) =>
    sourceOf({ ...row, where: row.variant ?? undefined, line: row.addresses.length ? row.line : null });
  const finding = (row) => h("li",
    h("strong.badge", percent(row.share)),
    h("", h("h3", row.rule, row.function && [" in ", link(printable(row.function), codeOf(row))],
      row.variant && ` [${printable(row.variant)}]`, row.line && ` at ${printable(row.file)}:${row.line}`),
      h("p.faint", prose(row.evidence)), h("p", prose(row.advice))));
  return [failures(table), h("ol.findings", table.rows.map(finding)), notes(table.notes)];
}

export async function summary({ about, ask }) {
  const event = about.selection.event ?? state().get("event") ?? about.events[0];
  const key = about.gpu_events.includes(event) ? "stall" : "category";
  const [outline, byKey, byFunction, kernels, devices] = await Promise.all([
    ask("outline"),
    ask("hotspots", { group_by: [key], totals: false }),
    ask("hotspots", { group_by: ["function"], totals: false, top: ROWS }),
    ask("kernels", { top: ROWS }),
    ask("devices"),
  ]);
  const recording = (table) => [
    table.rows.length > 0 && grid(table),
    notes(table.notes.filter((note) => !outline.notes.includes(note))),
  ];
  return h(".page", { "data-scrolls": "page" },
    figures(about, outline.rows[0], kernels),
    recordingNotes([...outline.recording_notes, ...outline.notes], outline.rows[0].is_troubled),
    h(".panels",
      h("",
        panel(key === "stall" ? "Stall reasons" : "Time by category",
          link("By function", { view: "bottom-up", by: `function,${key}` }), parts(byKey, key)),
        panel("Hottest functions", link("Bottom-up", { view: "bottom-up" }), functions(byFunction))),
      h("",
        panel("Top kernels", link("All kernels", { view: "kernels" }), topKernels(kernels, devices)),
        panel("Advice", about.is_large && !isReport && toggle("Thorough", "exact"),
          later(ask("advice", { quick: about.is_large && !state().has("exact") }).then(advice))))),
    panel("Recording", null, later(ask("info").then(recording))));
}
