// One function's source beside its assembly. Choosing in one marks the same code in the other.
import { isReport, Problem } from "../ask.js";
import { fill, h } from "../dom.js";
import { counted, percent, printable } from "../format.js";
import { listing } from "../listing.js";
import { empty, explained, failures, hint, link, menu, notes, prose, toolbar } from "../parts.js";
import { sourceOf, spelt } from "../rows.js";
import { remember, state } from "../state.js";

const MOST_STALLS = 5;

const flag = (row) => row.findings.length > 0 && h("span.flag", { title: row.findings.join("\n") }, "!");
const baseName = (row) => printable(row.place?.replace(/:\d+$/, "") ?? "");

function lineCells(rows) {
  return (row, at) => {
    const before = rows[at - 1];
    const isNewFile = before && row.file !== before.file;
    const text = row.line ? printable(row.source ?? "") : h("span.faint", "(code without a line)");
    return [
      h("span.place", { class: before && (isNewFile || row.line > before.line + 1) && "apart" }, row.line),
      flag(row), h("span.words", text), isNewFile && row.file && h("span.aside", baseName(row)),
    ];
  };
}

function instructionCells(rows) {
  const width = rows.reduce((most, row) => Math.max(most, row.address.length), 0);
  return (row, at) => {
    const before = rows[at - 1];
    const [, mnemonic, operands] = /^((?:@\S+ +)?\S*)\s*(.*)$/s.exec(row.instruction ?? "");
    const tint = row.loop === null ? "transparent" : `var(--tint-${(row.loop % 9) + 1})`;
    const asides = [row.target, row.loop !== null && row.loop !== before?.loop && `loop ${row.loop}`];
    return [
      h("span.place", { class: before && row.block !== before.block && "apart",
        style: { width: `${width + 3}ch`, "border-right-color": tint } }, row.address),
      flag(row), h("span.words", h("span.mnemonic", printable(mnemonic)), " ", printable(operands)),
      asides.filter(Boolean).map((text) => h("span.aside", printable(text))),
    ];
  };
}

function details(row) {
  const stalls = Object.entries(row.stalls ?? {}).slice(0, MOST_STALLS)
    .map(([reason, samples]) => `${reason} ${percent(samples / row.samples)}`);
  const facts = [
    `${percent(row.share)} of this function, ${counted(row.samples, "sample")}`,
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

function panes({ lines, instructions, notes: sentences }, onShown) {
  const chosen = h(".chosen", { "aria-live": "polite" });
  const left = listing("Source", lines, lineCells(lines), (row) => {
    const addresses = new Set(row.addresses);
    const isOfLine = (instruction) => addresses.has(instruction.address);
    right.show(right.byHeat.find((at) => isOfLine(instructions[at])) ?? instructions.findIndex(isOfLine), isOfLine);
    fill(chosen, details(row));
    remember({ line: row.line, file: row.file !== lines[0].file && row.file, address: null });
  });
  const right = listing("Assembly", instructions, instructionCells(instructions), (row) => {
    if (hasLines) left.show(lines.findIndex((line) => line.addresses.includes(row.address)));
    fill(chosen, details(row));
    remember({ address: row.address, line: null, file: null });
  });
  const hasLines = lines.some((row) => row.line);
  onShown(() => {
    const now = state();
    const address = instructions.findIndex((row) => row.address === now.get("address"));
    const line = lines.findIndex((row) =>
      row.line === +now.get("line") && row.file === (now.get("file") ?? lines[0].file));
    if (address >= 0 || !hasLines) right.choose(address >= 0 ? address : right.byHeat[0] ?? 0);
    else left.choose(line >= 0 ? line : left.byHeat[0] ?? 0);
    // Only the user's own choice belongs in the address: the hottest line follows the selection.
    if (address < 0 && line < 0) remember({ line: null, file: null, address: null });
  });
  (hasLines ? left : right).element.firstChild.dataset.first = "";
  const pane = (title, more, content) => h(".pane", h("header", h("h2", title), more), content);
  const isMissing = hasLines && lines[0].source === null;
  const fetchLink = [" was not found. ", !isReport && link("Add its folder", { view: "symbols" })];
  const reason = sentences.find((text) => text.startsWith("No lines"));
  return [
    h(".beside",
      pane("Source", h("span.faint", hasLines && baseName(lines[0]), isMissing && fetchLink),
        hasLines ? left.element : empty(reason ?? "This code has no lines.")),
      instructions.length > 0 // Python has none.
        && pane("Assembly", h("span.faint", counted(instructions.length, "instruction")), right.element)),
    h(".below", chosen, notes(sentences.filter((text) => hasLines || text !== reason))),
  ];
}

export async function source({ ask, onShown }) {
  const now = state();
  const named = now.has("function")
    ? Object.fromEntries(["function", "module", "where"].map((key) => [key, now.get(key)]))
    : (await ask("hotspots", { group_by: ["function"], inline: false, totals: false, top: 1 })).rows[0];
  if (!named) throw new Problem("there are no samples, so there is no code to show");
  const build = Math.max(parseInt(now.get("build")) || 1, 1);
  const question = { function: named.function, module: named.module ?? "", where: named.where ?? "" };
  const table = await ask("source", { ...question, build }).catch(explained);
  if (table instanceof Element) return table;
  const code = { ...table.rows[0], notes: table.notes };
  if (code.choices) {
    return h(".empty", h("p", `Several functions are called ${printable(named.function)}.`),
      code.choices.map((row) => h("p", link(printable(spelt(row)), sourceOf(row)))));
  }
  const builds = code.builds.map((row) =>
    [String(row.build), [row.build, row.variant, counted(row.samples, "sample")].filter(Boolean).join(", ")]);
  const [title, ...facts] = code.title.map(printable);
  return [
    toolbar(h(".heading", h("h2", { title }, title), h("span.faint", facts.join("; "))),
      builds.length > 1 && !isReport && menu("Build", "build", builds, String(build)),
      hint([h("kbd", "n"), " next hottest"])),
    failures(table),
    panes(code, onShown),
  ];
}
