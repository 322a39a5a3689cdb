// A sweep's trials by their settings, as a heat map or as curves.
import { h, svg } from "../dom.js";
import { duration, printable } from "../format.js";
import { grid } from "../grid.js";
import { heatMap } from "../heat.js";
import { empty, hint, legend, menu, notes, panel, switcher, toolbar } from "../parts.js";
import { listAxis, logAxis, plot, point } from "../plot.js";
import { filterTo } from "../rows.js";
import { href, state } from "../state.js";

const FORMS = [["heat", "Heat map"], ["curves", "Curves"]];
const byNumber = new Intl.Collator("en", { numeric: true }).compare;

/** Returns all that a trial was given, by name. */
const settingsOf = (row) => new Map(Object.entries({
  ...row.defines, ...row.arguments, "kernel name": row.kernel, "source file": row.file,
  "local size": row.local_size?.join("x") ?? "auto", "global size": row.global_size.join("x"),
}));

/** Returns the settings that differ between trials, each with its values in order. */
function variedIn(trials) {
  const names = new Set(trials.flatMap(({ settings }) => [...settings.keys()]));
  const valuesOf = (name) => [...new Set(trials.map((trial) => valueOf(trial, name)))].sort(byNumber);
  return new Map([...names].map((name) => [name, valuesOf(name)]).filter(([, values]) => values.length > 1));
}

const valueOf = (trial, name) => printable(trial.settings.get(name) ?? "–");
const isRight = ({ row }) => row.status === "ok" && row.median_ns !== null;
const described = ({ row }) => [`Trial ${row.trial}: ${printable(row.settings)}`,
  [row.verdict, row.median_ns !== null && duration(row.median_ns)].filter(Boolean).join(", ")];

/** Returns those of some trials that have a pair of values, the fastest right one first. */
const having = (trials, [across, x], [down, y]) => trials
  .filter((trial) => valueOf(trial, across) === x && (!down || valueOf(trial, down) === y))
  .sort((a, b) => isRight(b) - isRight(a) || a.row.median_ns - b.row.median_ns);

function asHeatMap(trials, [across, xs], [down, ys], chosen) {
  const worst = Math.max(...trials.filter(isRight).map(({ row }) => row.ratio ?? 1), 1.01);
  return heatMap("Trials", printable(down ? `${down} by ${across}` : across), ys, xs, (row, column) => {
    const [best] = having(trials, [across, xs[column]], [down, ys[row]]);
    if (!best) return undefined;
    const isWinner = best.row.is_best || best.row.is_tied;
    return {
      text: isRight(best) ? `${duration(best.row.median_ns)}${isWinner ? " ★" : ""}` : best.row.status,
      title: described(best).join("; "), level: Math.log(best.row.ratio ?? 1) / Math.log(worst),
      changes: { cell: [xs[column], ys[row]] }, isChosen: chosen.includes(best),
    };
  });
}

function asCurves(trials, [across, xs], [down, ys], chosen, width) {
  const times = trials.filter(isRight).map(({ row }) => Math.max(row.median_ns, 1));
  if (!times.length) return empty("No trial gave the right output, so there is no curve.");
  const axes = [listAxis(printable(across), xs), logAxis("Median", Math.min(...times) / 1.6, Math.max(...times) * 1.6, duration)];
  const tintOf = (number) => `--tint-${number % 10}`;
  const curve = (at) => (y, number) => {
    const found = xs.map((x) => [x, having(trials, [across, x], [down, y])[0]]).filter(([, best]) => best && isRight(best));
    const pixels = found.map(([x, { row }]) => at(x, row.median_ns));
    return [
      svg("polyline.curve", { points: pixels.join(" "), style: { stroke: `var(${tintOf(number)})` } }),
      found.map(([x, best], place) =>
        point(pixels[place], 6, tintOf(number), described(best), href({ cell: [x, y] }), chosen.includes(best))),
    ];
  };
  return [
    plot("Trials", [Math.min(width - 50, 1000), 320], axes, (at) => ys.flatMap(curve(at))),
    down && toolbar(legend(ys.map((y, number) => [`${printable(down)}=${y}`, tintOf(number)]))),
  ];
}

export async function sweep({ ask, width }) {
  const table = await ask("trials");
  if (!table.rows.length) return empty(...table.notes, "No trial is selected.");
  const trials = table.rows.map((row) => ({ row, settings: settingsOf(row) }));
  const [varied, now] = [variedIn(trials), state()];
  const names = [...varied.keys()];
  const across = names.find((name) => name === now.get("across")) ?? names[0];
  const others = names.filter((name) => name !== across);
  const down = now.get("down") === "nothing" ? undefined : others.find((name) => name === now.get("down")) ?? others[0];
  const form = FORMS.find(([id]) => id === now.get("as"))?.[0] ?? "heat";
  const [x, y] = now.getAll("cell");
  const chosen = x ? having(trials, [across, x], [down, y]) : [];
  const axes = [[across, varied.get(across)], [down, varied.get(down) ?? [""]]];
  const chooser = (title, key, options, value) =>
    menu(title, key, options.map((name) => [name, name]), value, (name) => ({ [key]: name, cell: null }));
  const only = (row) => filterTo(row, ["trial"]);
  const listed = grid({ ...table, rows: chosen.length ? chosen.map(({ row }) => row) : table.rows },
    { first: "settings", filter: only, open: (row) => only(row) && { view: "summary", ...only(row) } });
  return [
    across && toolbar(switcher("as", FORMS, form), chooser("Across", "across", names, across),
      chooser(form === "heat" ? "Down" : "A curve for each", "down", [...others, "nothing"], down ?? "nothing"),
      hint("Each shows the fastest right trial that has its values.")),
    h(".page", { "data-scrolls": "page", tabindex: -1 },
      across && panel("Median times", null, (form === "heat" ? asHeatMap : asCurves)(trials, ...axes, chosen, width)),
      panel(chosen.length ? "The chosen trials" : "Trials",
        chosen.length > 0 && h("a", { href: href({ cell: null }) }, "All trials"), listed, notes(table.notes))),
  ];
}
