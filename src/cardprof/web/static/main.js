// The page's frame. It shows the view that the address names, whenever the address changes.
import { ask, isReport } from "./ask.js";
import { chips, cleared } from "./chips.js";
import { tintOfName } from "./colours.js";
import { fill, h, svg } from "./dom.js";
import { printable } from "./format.js";
import { overview } from "./overview.js";
import { explained, menu, recordingNotes, tooltip } from "./parts.js";
import { go, href, state } from "./state.js";
import { api } from "./views/api.js";
import { bottomUp } from "./views/bottom_up.js";
import { compare } from "./views/compare.js";
import { flame } from "./views/flame.js";
import { kernels } from "./views/kernels.js";
import { memory } from "./views/memory.js";
import { ranks } from "./views/ranks.js";
import { source } from "./views/source.js";
import { summary } from "./views/summary.js";
import { sweep } from "./views/sweep.js";
import { symbols } from "./views/symbols.js";
import { tables } from "./views/tables.js";
import { timeline } from "./views/timeline.js";
import { topDown } from "./views/top_down.js";

// A view takes the page ({about, ask, width, onShown, resolved}), and gives its elements. The
// last entry of some says whether a result has that view.
const VIEWS = [
  ["summary", "Summary", summary],
  ["timeline", "Timeline", timeline],
  ["bottom-up", "Bottom-up", bottomUp],
  ["top-down", "Top-down", topDown],
  ["flame", "Flame graph", flame],
  ["kernels", "Kernels", kernels],
  ["api", "API calls", api],
  ["memory", "Memory", memory],
  ["source", "Source", source],
  ["symbols", "Symbols", symbols],
  ["tables", "All tables", tables],
  ["ranks", "Ranks", ranks, (about) => about.keys.includes("rank")],
  ["sweep", "Sweep", sweep, (about) => about.has_trials],
  ["compare", "Compare", compare, (about) => about.baseline],
];
const KEYS = [
  ["1 … 9, 0", "Go to a view"],
  ["/", "Find in this view"],
  ["x", "Clear the selection"],
  ["t", "Light or dark"],
  ["↑ ↓ ← →", "Move in a table, tree or flame graph"],
  ["Enter", "Open the source of a function or kernel"],
  ["f", "Keep only this row's samples"],
  ["n, N", "The next or the previous hottest line or instruction"],
  ["w s a d", "Zoom and move in the timeline; so do Ctrl and Shift with the wheel"],
];

const [bar, tabs, selected] = [h("header.bar"), h("nav.tabs"), h(".chips")];
const recording = h(".recording");
const stage = h("main", { tabindex: -1 });
const help = h("dialog", { "aria-label": "Keys", onclick: () => help.close() }, h("h2", "Keys"),
  h("dl", KEYS.map(([keys, effect]) => [h("dt", h("kbd", keys)), h("dd", effect)])));
let about, strip, shown, pending;

/** Returns localStorage, or nothing where it is forbidden, as in a sandboxed frame. */
function storage() {
  try {
    return localStorage;
  } catch {
    return undefined;
  }
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  if (about) render();
}

function switchTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  storage()?.setItem("cardprof-theme", theme);
  setTheme(theme);
}

function heading() {
  const icon = (title, onclick, content) =>
    h("button.icon", { id: title.split(" ")[0], title, "aria-label": title, onclick }, content);
  const events = about.events.map((name) => [name, name]);
  return [
    svg("svg.logo", { viewBox: "0 0 16 16", "aria-hidden": "true" },
      svg("rect", { width: 16, height: 16, rx: 4 }), svg("path", { d: "M3 4.5h10M3 8h7M3 11.5h4" })),
    h("h1", printable(about.name)),
    h("code.command", { title: about.command }, printable(about.command)),
    events.length > 1 && !isReport && menu("Event", "event", events, state().get("event")),
    icon("Light or dark (t)", switchTheme, svg("svg", { viewBox: "0 0 16 16" },
      svg("circle", { cx: 8, cy: 8, r: 6.5 }), svg("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z" }))),
    icon("Keys (?)", () => help.showModal(), "?"),
  ];
}

const focusView = () =>
  (stage.querySelector("[data-first], .sheet tr[tabindex='0']") ?? stage.querySelector(".page") ?? stage)
    .focus({ preventScroll: true });

/** Changes the page, and leaves the focus, the caret and the scrolling where they were. */
function keepingPlace(isSameView, change) {
  const focused = document.activeElement;
  const scrollers = () => (isSameView ? [...stage.querySelectorAll("[data-scrolls]")] : []);
  const tops = new Map(scrollers().map((scroller) => [scroller.dataset.scrolls, scroller.scrollTop]));
  change();
  for (const scroller of scrollers()) scroller.scrollTop = tops.get(scroller.dataset.scrolls) ?? 0;
  if (focused.isConnected && focused !== document.body) return;
  const replacement = focused.id && document.getElementById(focused.id);
  if (!replacement) return focusView();
  replacement.focus({ preventScroll: true });
  if (replacement.type === "search") {
    replacement.value = focused.value;
    replacement.setSelectionRange(focused.selectionStart, focused.selectionEnd);
  }
}

async function describeResult() {
  about = await ask("about", { filters: {} });
  fill(recording, recordingNotes(about.recording_notes, false));
  about.names.forEach((name) => tintOfName(name));
  about.selection = isReport ? await ask("selection") : {};
  about.range = about.selection.time_ns?.map((ns) => Math.min(ns, about.length_ns));
  if (!about.range || about.range[0] === about.range[1]) about.range = [0, about.length_ns];
}

async function render() {
  const views = VIEWS.filter(([, , , has]) => !has || has(about));
  const [name, title, view] = views.find(([id]) => id === state().get("view")) ?? views[0];
  document.title = `${title} · ${about.name} · cardprof`;
  const tab = ([id, text]) =>
    h("a", { id: `tab-${id}`, href: href({ view: id }), "aria-current": id === name && "page" }, text);
  keepingPlace(false, () => {
    fill(bar, heading());
    fill(tabs, views.map(tab));
    fill(selected, chips(about));
  });
  recording.hidden = name === "summary"; // It has them among its own notes.
  strip.update();
  tooltip();

  pending?.abort();
  const { signal } = (pending = new AbortController());
  const whenShown = [];
  const page = {
    about,
    width: stage.clientWidth,
    ask: (table, question) => ask(table, question, signal),
    onShown: (action) => whenShown.push(action),
    resolved: () => describeResult().then(() => Promise.all([strip.update(true), render()])),
  };
  stage.setAttribute("aria-busy", "true");
  try {
    const content = await view(page).catch(explained);
    if (signal.aborted) return;
    if (document.activeElement === stage || shown !== name) document.activeElement.blur();
    keepingPlace(shown === name, () => (fill(stage, content).dataset.view = shown = name));
    for (const action of whenShown) action();
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    if (!signal.aborted) stage.removeAttribute("aria-busy");
  }
}

function onKey(event) {
  if (event.target.matches("input[type=search]") && event.key === "ArrowDown")
    return stage.querySelector("tr[tabindex='0'], [data-first]")?.focus();
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  const view = /^\d$/.test(event.key) && VIEWS[(+event.key + 9) % 10][0];
  const action = view ? () => (document.activeElement.blur(), go({ view })) : {
    "/": () => document.getElementById("find")?.select(),
    "?": () => help.showModal(),
    t: switchTheme,
    x: () => go(cleared()),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

async function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const followSystem = () =>
    setTheme(storage()?.getItem("cardprof-theme") ?? (prefersDark.matches ? "dark" : "light"));
  followSystem();
  await describeResult();
  strip = overview(about);
  fill(document.body, bar, tabs, strip.element, selected, recording, stage, help);
  let resizing;
  prefersDark.addEventListener("change", followSystem);
  addEventListener("hashchange", render);
  addEventListener("keydown", onKey);
  // A tab that kept the focus would keep the view's keys too.
  addEventListener("click", (event) => event.target.closest(".tabs a, .switcher a") && focusView());
  addEventListener("resize", () => (clearTimeout(resizing), (resizing = setTimeout(render, 120))));
  await render();
}

start().catch((error) => fill(document.body, explained(error)));
