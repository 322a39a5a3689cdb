// Where the time went, what to try, and whether anything is missing.
import { isReport } from "../ask.js";
import { tintOfCategory, tintOfName } from "../colours.js";
import { h } from "../dom.js";
import { count, counted, duration, percent, printable } from "../format.js";
import { grid } from "../grid.js";
import { empty, later, link, notes, panel, prose, swatch, toggle } from "../parts.js";
import { filterTo, openRow, sourceOf } from "../rows.js";
import { go, state, timeRange } from "../state.js";

const ROWS = 8;
const USES = { compute: "--tint-0", transfer: "--tint-1", synchronisation: "--tint-4", idle: "--tint-none" };

function figure(title, value, remark, tone = "") {
  return h(".figure", { class: tone }, h("span", title), h("strong", value), h("small", remark));
}

function figures(about, row, kernels) {
  const [first, last] = timeRange() ?? about.range;
  const isWhole = last - first >= about.length_ns;
  const lost = row.lost_at_least;
  const lostTrace = row.lost_trace_records > 0 && counted(row.lost_trace_records, "trace record");
  return h(".figures",
    figure("Elapsed", duration(last - first),
      isWhole ? `on ${printable(about.cards.join(", "))}` : `of ${duration(about.length_ns)}`),
    figure("Samples", count(row.samples), row.event && `of ${printable(row.event)}`),
    figure("Kernels", count(kernels.row_count), link("launches and transfers", { view: "kernels" })),
    figure("Named", row.samples ? percent(1 - row.unnamed_share) : "–",
      row.unnamed_share
        ? link(`why ${percent(row.unnamed_share)} has no name`, { view: "symbols" })
        : row.samples > 0 && "every sample",
      row.unnamed_share >= 0.01 ? "warns" : ""),
    figure("Lost", row.is_loss_known ? count(lost) : lost ? `≥ ${count(lost)}` : "unknown",
      lostTrace ? `samples, and ${lostTrace}` : "samples, in the whole session",
      lost || lostTrace ? "warns" : ""));
}

const split = (parts) => h(".split", parts.filter(([share]) => share > 0).map(([share, tint, title]) =>
  h("i", { title, style: { flex: `${share} 0 0`, background: `var(${tint})` } })));

function categories(table) {
  const rows = table.rows.filter((row) => row.share);
  if (!rows.length) return empty(table.notes[0]);
  const hide = table.columns.map((c) => c.key).filter((key) => !["category", "share", "samples"].includes(key));
  return [
    split(rows.map((row) => [row.share, tintOfCategory(row.category), row.category])),
    grid({ ...table, rows }, {
      hide,
      cells: { category: (row) => [swatch(tintOfCategory(row.category)), row.category] },
      open: (row) => openRow(row, ["category"]),
      filter: (row) => filterTo(row, ["category"]),
    }),
  ];
}

function functions(table) {
  const rows = table.rows.filter((row) => row.share);
  if (!rows.length) return empty(table.notes[0]);
  const hide = table.columns.map((c) => c.key).filter((key) => !["function", "module", "share"].includes(key));
  const cells = { function: (row) => link(printable(row.function), sourceOf(row)) };
  return grid({ ...table, rows }, { hide, cells, open: (row) => go(sourceOf(row)) });
}

function device(row) {
  const parts = Object.entries(USES).map(([use, tint]) =>
    [row[`${use}_ns`] / (row.span_ns || 1), tint, use]);
  return h(".device", h("span.faint", printable(row.device)), split(parts),
    h(".legend", parts.filter(([share]) => share > 0).map(([share, tint, use]) =>
      h("span", swatch(tint), `${use} ${percent(share)}`))));
}

function topKernels(table, devices) {
  if (!table.rows.length) return empty(...table.notes);
  const shown = ["name", "share", "count", "total_ns", "mean_ns"];
  const source = (row) => sourceOf({ function: row.name });
  return [
    grid(table, {
      hide: table.columns.map((c) => c.key).filter((key) => !shown.includes(key)),
      cells: { name: (row) => [swatch(tintOfName(row.name)), link(printable(row.name), source(row))] },
      open: (row) => go(source(row)),
    }),
    devices.rows.map(device),
  ];
}

function advice(table) {
  if (!table.rows.length) return empty(...new Set(["Nothing stands out.", ...table.notes]));
  const finding = (row) => h("li",
    h("strong.badge", percent(row.share)),
    h("", h("h3", row.rule, row.function && [" in ", link(printable(row.function), sourceOf(row))]),
      h("p.faint", prose(row.evidence)), h("p", prose(row.advice))));
  return [h("ol.findings", table.rows.map(finding)), notes(table.notes)];
}

export async function summary({ about, ask }) {
  const [outline, byCategory, byFunction, kernels, devices] = await Promise.all([
    ask("outline"),
    ask("hotspots", { group_by: ["category"], totals: false }),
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
    outline.notes.length > 0 && h("details.warning", { open: outline.rows[0].is_troubled },
      h("summary", h("b", `${counted(outline.notes.length, "note")} on this recording`),
        h("span", outline.notes.join(" "))),
      notes(outline.notes)),
    h(".panels",
      panel("Time by category", link("Flame graph", { view: "flame" }), categories(byCategory)),
      panel("Top kernels", link("All kernels", { view: "kernels" }), topKernels(kernels, devices)),
      panel("Hottest functions", link("Bottom-up", { view: "bottom-up" }), functions(byFunction)),
      panel("Advice", about.is_large && !isReport && toggle("Thorough", "exact"),
        later(ask("advice", { exact: state().has("exact") }).then(advice)))),
    panel("Recording", null, later(ask("info").then(recording))));
}
