// Where the time went, what to try, and whether anything is missing.
import { isReport } from "../ask.js";
import { idleCauses } from "../causes.js";
import { tintOfName, tintOfPart } from "../colours.js";
import { h } from "../dom.js";
import { count, counted, duration, percent, printable } from "../format.js";
import { grid, narrowed } from "../grid.js";
import { placeOf, short } from "../names.js";
import {
  caveats, empty, failures, later, legend, link, notes, panel, prose, recordingNotes, swatch, toggle,
} from "../parts.js";
import { codeCells, filterTo, linkIf, sourceOf, sourceOfKernel, wayFrom } from "../rows.js";
import { state, timeRange } from "../state.js";

const [ROWS, CAUSES, DEVICES] = [8, 4, 4];
const USES = { compute: "--tint-0", transfer: "--tint-1", synchronisation: "--tint-4", idle: "--tint-3" };
const WHOLE = { filters: {}, time_ns: null };

function figure(title, value, caption, tone = "") {
  return h(".figure", { class: tone }, h("span", title), h("strong", value), h("small", caption));
}

function figures(about, row) {
  const [first, last] = (timeRange() ?? about.range).map((ns) => Math.min(ns, about.length_ns));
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
    row.launches > 0
      && figure("Launches", count(row.launches), link(`of ${counted(row.kernels, "kernel")}`, { view: "kernels" })),
    figure("Named", row.samples ? percent(1 - row.unnamed_share) : "–",
      row.unnamed_share
        ? link(`why ${percent(row.unnamed_share)} has no name`, { view: "symbols" })
        : row.samples > 0 && (isSampled ? "every sample" : "all of it"),
      row.unnamed_share >= 0.01 ? "warns" : ""),
    figure("Lost", row.is_loss_known ? count(lost) : lost ? `≥ ${count(lost)}` : "unknown",
      lostTrace ? `samples and ${lostTrace}, in all` : "samples, in the whole session",
      lost || lostTrace ? "warns" : ""));
}

const split = (parts) => h(".split", parts.filter(([share]) => share > 0).map(([share, tint, title]) =>
  h("i", { title, style: { flex: `${share} 0 0`, background: `var(${tint})` } })));

function devices(table, about) {
  const byDevice = [...Map.groupBy(table.rows, (row) =>
    about.cards.length > 1 ? `${row.card}: ${row.device}` : row.device)];
  const tintOf = (row) => USES[row.part] ?? "--tint-none";
  return [
    byDevice.slice(0, DEVICES).map(([name, rows]) => h(".device", h("span.faint", printable(name)),
      split(rows.map((row) => [row.share, tintOf(row), row.part])),
      legend(rows.map((row) => [[h("b", percent(row.share)), ` ${row.part}, ${duration(row.ns)}`], tintOf(row)])))),
    byDevice.length > DEVICES
      && h(".device", link(`All ${count(byDevice.length)} devices`, { view: "kernels", table: "devices" })),
    notes(table.notes),
  ];
}

function parts(table, key) {
  const rows = table.rows.filter((row) => row.share);
  if (!rows.length) return empty(...table.notes.slice(0, 1));
  const tintOf = (row) => tintOfPart(key, row[key]);
  const way = (row) => wayFrom(row, [key]);
  return [
    split(rows.map((row) => [row.share, tintOf(row), row[key]])),
    grid(narrowed({ ...table, rows: rows.slice(0, ROWS) }, key, "share", "samples"), {
      cells: { [key]: (row) => [swatch(tintOf(row)), linkIf(printable(row[key] ?? "unknown"), way(row))] },
      open: way,
      filter: (row) => filterTo(row, [key]),
    }),
  ];
}

const codeGrid = (table, ...keys) => grid(narrowed(table, ...keys), { cells: codeCells, open: sourceOf });

function functions(table) {
  const rows = table.rows.filter((row) => row.share);
  return rows.length ? codeGrid({ ...table, rows }, "function", "module", "share") : empty(...table.notes.slice(0, 1));
}

const userLines = (table) => [
  table.rows.length > 0 && h("p.lead", `The innermost line of your own code, by the ${printable(table.rows[0].event)} under it.`),
  table.rows.length ? [codeGrid(table, "function", "file", "ns", "share"), notes(table.notes)] : empty(...table.notes),
];

function topKernels(table) {
  if (!table.rows.length) return empty(...table.notes);
  const name = (row) => [swatch(tintOfName(row.name)), linkIf(short(row.name), sourceOfKernel(row))];
  return [
    grid(narrowed(table, "name", "share", "count", "total_ns", "mean_ns"), { cells: { name }, open: sourceOfKernel }),
    caveats(table),
  ];
}

function finding(row) {
  const line = row.line && sourceOf({ file: row.file, line: row.line });
  // Without instructions, the line may be the one that launched the function.
  const named = sourceOf({ function: row.function, where: row.variant });
  return h("li",
    h("strong.badge", percent(row.share)),
    h("", h("h3", row.rule, row.function && [" in ", linkIf(short(row.function), (row.addresses.length && line) || named)],
      row.variant && ` [${printable(row.variant)}]`, row.line && [" at ", linkIf(placeOf(row), line)],
      row.rank !== null && ` on rank ${row.rank}`),
    h("p.faint", prose(row.evidence)), h("p", prose(row.advice))));
}

function advice(table) {
  if (!table.rows.length && !table.failures.length)
    return empty(...(table.notes.length ? table.notes : ["A quick look found nothing."]));
  return [failures(table), h("ol.findings", table.rows.map(finding)), notes(table.notes)];
}

export async function summary({ about, ask }) {
  const event = about.selection.event ?? state().get("event") ?? about.events[0];
  const key = about.gpu_events.includes(event) ? "stall" : "category";
  const [outline, byKey, byFunction, kernels, elapsed] = await Promise.all([
    ask("outline"),
    ask("hotspots", { group_by: [key], totals: false }),
    ask("hotspots", { group_by: ["function"], totals: false, top: ROWS }),
    ask("kernels", { top: ROWS }),
    ask("elapsed"),
  ]);
  const hasDevices = about.events.includes("device-time");
  const isIdle = elapsed.rows.some((row) => row.part === "idle");
  const ofEvent = printable(outline.rows[0].event);
  const byKeyPanel = panel(key === "stall" ? "Stall reasons" : "Time by category",
    link(`${ofEvent} by function`, { view: "bottom-up", by: isReport ? null : `function,${key}` }), parts(byKey, key));
  const elapsedPanel = () => panel("Where the elapsed time went", link("Timeline", { view: "timeline" }),
    elapsed.rows.length ? devices(elapsed, about) : empty(...elapsed.notes),
    isIdle && [
      h("header", h("h3", "Why it was idle"), !isReport && link("Flame graph", { view: "flame", event: "device-idle" })),
      later(ask("idle_causes", { top: CAUSES }).then(idleCauses)),
    ]);
  const recording = (table) => [table.rows.length > 0 && grid(table), notes(table.notes)];
  return h(".page", { "data-scrolls": "page", tabindex: -1 },
    figures(about, outline.rows[0]),
    outline.notes.length > 0 && h(".warning", notes(outline.notes)),
    recordingNotes([...outline.recording_notes, ...about.stack_notes], outline.rows[0].is_troubled),
    h(".panels",
      hasDevices ? elapsedPanel() : byKeyPanel,
      panel("Your top lines", null, later(ask("user_lines", { top: ROWS }).then(userLines)))),
    panel("Findings", about.is_large && !isReport && toggle("Thorough", "exact"),
      later(ask("advice", { quick: about.is_large && !state().has("exact") }).then(advice))),
    h(".panels",
      hasDevices && panel("Top kernels", link("All kernels", { view: "kernels" }), topKernels(kernels)),
      panel("Hottest functions", link("Bottom-up", { view: "bottom-up" }), functions(byFunction)),
      hasDevices && byKeyPanel),
    panel(isReport ? "Recording" : "The whole recording", null, later(ask("info", WHOLE).then(recording))));
}
