// One function's source beside its assembly. Choosing in one marks the same code in the other.
import { inPageWords, isReport, Problem } from "../ask.js";
import { fill, h } from "../dom.js";
import { counted, percent, printable, sentence } from "../format.js";
import { grid, narrowed } from "../grid.js";
import { listing } from "../listing.js";
import { short } from "../names.js";
import { empty, failures, hint, later, link, menu, notes, panel, prose, toolbar } from "../parts.js";
import { codeCells, filterTo, linkIf, sourceOf, sourceQuestion, spelt } from "../rows.js";
import { filtersWith, remember, state } from "../state.js";
import { callersTree } from "./bottom_up.js";
import { tinted } from "./kernels.js";

const CUT_STACK = "[cut stack]"; // It stands for the callers, so it has none.
const [MOST_STALLS, MOST_LAUNCHERS] = [5, 12];

const flag = (row) => row.findings.length > 0 && h("span.flag", { title: row.findings.join("\n") }, "!");
const fileOf = (row) => printable(row.place?.replace(/:\d+$/, "") ?? "");

function lineCells(rows) {
  return (row, at) => {
    const before = rows[at - 1];
    const isNewFile = before && row.file !== before.file;
    const text = row.line ? printable(row.source ?? "") : h("span.faint", "(code without a line)");
    return [
      h("span.place", { class: before && (isNewFile || row.line > before.line + 1) && "apart" }, row.line),
      flag(row), h("span.words", text), isNewFile && row.file && h("span.aside", fileOf(row)),
    ];
  };
}

function instructionCells(rows) {
  const width = rows.reduce((most, row) => Math.max(most, row.address.length), 0);
  return (row, at) => {
    const before = rows[at - 1];
    const [, mnemonic, operands] = /^((?:@\S+ +)?\S*)\s*(.*)$/s.exec(row.instruction ?? "");
    const tint = row.loop === null ? "transparent" : `var(--tint-${(row.loop % 9) + 1})`;
    const words = row.address ? [h("span.mnemonic", printable(mnemonic)), " ", printable(operands)] : printable(row.instruction);
    const stall = !row.instruction && Object.keys(row.stalls ?? {})[0];
    const asides = [stall && `mostly ${stall}`, row.target, row.loop !== null && row.loop !== before?.loop && `loop ${row.loop}`];
    return [
      h("span.place", { class: before && row.block !== before.block && "apart",
        style: { width: `${width + 3}ch`, "border-right-color": tint } }, row.address),
      flag(row), h("span.words", words),
      asides.filter(Boolean).map((text) => h("span.aside", printable(text))),
    ];
  };
}

function details(row, noun) {
  const stalls = Object.entries(row.stalls ?? {}).slice(0, MOST_STALLS)
    .map(([reason, samples]) => `${reason} ${percent(samples / row.samples)}`);
  const facts = [
    `${percent(row.share)} of this function, ${counted(row.samples, noun)}`,
    row.total_share > row.share && `${percent(row.total_share)} with what is inlined here`,
    ...Object.entries(row.events ?? {}).slice(1).map(([name, event]) => `${name} ${percent(event.share)}`),
    stalls.length > 0 && `stalls: ${stalls.join(", ")}`,
    ...(row.inlined ?? []).map((call) => `${call.function ?? "code"} inlined at ${call.place ?? "?"}`),
  ];
  return [
    h("p", h("b", printable([row.address, row.place].filter(Boolean).join("  "))), " ",
      printable(facts.filter(Boolean).join("  ·  "))),
    row.findings.map((text) => h("p.finding", prose(text))),
  ];
}

function panes(code, sentences, onShown) {
  const { lines, instructions } = code;
  const [chosen, fileName] = [h(".chosen", { "aria-live": "polite" }), h("span.faint")];
  const hasLines = lines.some((row) => row.line);
  function describe(row, line) {
    const isMissing = line?.file && !lines.some((other) => other.file === line.file && other.source !== null);
    fill(chosen, details(row, code.noun));
    fill(fileName, line && fileOf(line),
      isMissing && [" was not found. ", !isReport && link("Add its folder", { view: "symbols" })]);
  }
  const left = listing("Source", lines, lineCells(lines), (row, isByUser) => {
    const addresses = new Set(row.addresses);
    const isOfLine = (instruction) => addresses.has(instruction.address);
    right.show(right.byHeat.find((at) => isOfLine(instructions[at])) ?? instructions.findIndex(isOfLine), isOfLine);
    describe(row, row);
    if (isByUser) remember({ at: [row.file, row.line], address: null });
  });
  const right = listing("Assembly", instructions, instructionCells(instructions), (row, isByUser) => {
    const at = lines.findIndex((line) => line.addresses.includes(row.address));
    if (hasLines) left.show(at);
    describe(row, hasLines && lines[at]);
    if (isByUser) remember({ address: row.address, at: null });
  });
  onShown(() => {
    const now = state();
    const address = instructions.findIndex((row) => row.address && row.address === now.get("address"));
    const [file, number] = now.has("at") ? now.getAll("at")
      : [code.place?.file ?? now.get("file"), +now.get("line") || code.place?.line];
    const line = lines.findIndex((row) => row.line === +number && (row.file === file || row.file?.endsWith(`/${file}`)));
    if (address >= 0 || !hasLines) right.choose(address >= 0 ? address : right.byHeat[0] ?? 0, false);
    else left.choose(line >= 0 ? line : left.byHeat[0] ?? 0, false);
  });
  (hasLines ? left : right).element.firstChild.dataset.first = "";
  const pane = (title, more, ...content) => h(".pane", h("header", h("h2", title), more), content);
  const noLines = code.no_lines ? `No lines: ${code.no_lines}.` : "This code has no lines.";
  const noCode = code.no_code && `No code: ${code.no_code}.`;
  const isText = instructions.length > 0 && !instructions[0].address;
  return [
    h(".beside",
      pane("Source", fileName, hasLines ? left.element : empty(isText ? "Intermediate code has no source lines." : noLines)),
      !code.is_python && pane(isText ? "Intermediate code" : "Assembly",
        h("span.faint", !noCode && counted(instructions.length, isText ? "line" : "instruction")),
        instructions.length ? [noCode && h(".warning", notes([noCode])), right.element] : empty(noCode))),
    h(".below", chosen, notes(sentences)),
  ];
}

/** Returns the lines that launched a kernel. */
async function launchers(ask, kernel) {
  const table = await ask("kernels", { filters: filtersWith({ kernel }), group_by: ["function", "line"], top: MOST_LAUNCHERS });
  if (!table.rows.length) return empty(...table.notes);
  const columns = ["function", "file", "share", "count", "total_ns", "mean_ns"];
  const isPlaced = table.rows.some((row) => row.function);
  return [grid(narrowed(table, ...columns), { cells: codeCells, open: sourceOf }),
    !isPlaced && notes(table.notes.filter((note) => note.startsWith("A dash")))];
}

/** Shows why there is no listing, and what there is in its place. */
function withoutCode({ nothing, kernel }, named, ask) {
  const own = (table) => (table.rows.length ? [grid(table, { cells: tinted }), notes(table.notes)] : empty(...table.notes));
  const callers = { callers: named.function, in_module: named.module, where: named.where };
  const inTree = { view: "top-down", find: CUT_STACK, least: "0.0001" };
  const more = kernel
    ? [panel("Its launches", null, later(ask("kernels", { filters: filtersWith({ kernel }) }).then(own))),
      panel("Launched from", null, later(launchers(ask, kernel)))]
    : named.function === CUT_STACK
      ? panel("Where it arose", null, h("p.lead", link("Show it in the call tree", inTree)))
      : named.module && panel("Where it arose", null, later(ask("callers", callers).then(callersTree)));
  return h(".page", { "data-scrolls": "page", tabindex: -1 }, panel(short(named.function), null,
    empty(sentence(inPageWords(nothing).replace(named.function, () => short(named.function))))), more);
}

/** Returns the function with the most samples or, without any, the kernel with the most time. */
async function hottest(ask) {
  const [row] = (await ask("hotspots", { group_by: ["function"], inline: false, totals: false, top: 1 })).rows;
  if (row) return row;
  const [kernel] = (await ask("kernels", { top: 1 })).rows;
  return kernel && { function: kernel.name, where: kernel.variant };
}

export async function source({ ask: askAny, about, onShown }) {
  const now = state();
  const isBefore = now.has("before") && about.baseline;
  const ask = (name, question) => askAny(name, { ...question, ...(isBefore && { of_baseline: true }) });
  const named = now.has("function") || now.has("file") ? Object.fromEntries(now) : await hottest(ask);
  if (!named) throw new Problem("there are no samples, so there is no code to show");
  const build = Math.max(parseInt(now.get("build")) || 0, 0);
  const table = await ask("source", { ...sourceQuestion(named), build, ...(now.has("of") && { event: now.get("of") }) });
  const [code] = table.rows;
  if (code.nothing) return isReport ? empty(sentence(inPageWords(code.nothing))) : withoutCode(code, named, ask);
  if (code.choices) {
    return h(".empty", h("p", `Several functions are called ${printable(named.function)}.`),
      code.choices.map((row) => h("p", linkIf(printable(spelt(row)), sourceOf(row)))));
  }
  const builds = code.builds.map((row) =>
    [String(row.build), [row.build, row.variant, counted(row.samples, code.noun)].filter(Boolean).join(", ")]);
  const [title, ...facts] = code.title.map(printable);
  const said = [...(isBefore ? [`This is from the baseline, ${about.baseline}.`] : []), ...code.said];
  const only = code.kernel && !isBefore && filterTo({ kernel: code.kernel }, ["kernel"]);
  return [
    toolbar(h(".heading", h("h2", { title }, code.kernel ? title.replace(code.kernel, () => short(code.kernel)) : title),
      h("span.faint", facts.join("; "))),
    builds.length > 1 && !isReport && menu("Build", "build", builds, String(code.build)),
    only && link("Launched from", { view: "bottom-up", event: "device-time", ...only }),
    hint([h("kbd", "n"), " next hottest"])),
    failures(table),
    code.changed.length > 0 && h(".warning.failures", { role: "status" }, notes(code.changed.map((note) => `Changed: ${note}`))),
    said.length > 0 && h(".said", notes(said)),
    panes(code, table.notes, onShown),
  ];
}
