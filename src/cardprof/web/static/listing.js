// A list of source lines or instructions. Only the rows in sight exist, so any length will do.
import { fill, h } from "./dom.js";
import { count, percent } from "./format.js";

const ROW = 20;
const SPARE_ROWS = 20;
const SPOTS = 200;

/** Marks where the samples are, along the whole length. */
function heatMap(rows, hottest, onclick) {
  const spots = new Map();
  rows.forEach((row, at) => {
    const place = Math.floor((at / rows.length) * SPOTS);
    if (row.share > (rows[spots.get(place)]?.share ?? 0)) spots.set(place, at);
  });
  const style = { "max-height": `${rows.length * ROW}px` };
  return h(".heat-map", { "aria-hidden": "true", style }, [...spots.values()].map((at) =>
    h("i", { onclick: () => onclick(at),
      style: { top: `${(at / rows.length) * 99.5}%`, opacity: 0.25 + rows[at].share / hottest } })));
}

/** Makes a list. `cells(row, at)` gives a row's content, and `onchoose(row, isByUser)` gets each choice. */
export function listing(title, rows, cells, onchoose) {
  const id = title.toLowerCase();
  const body = h(".code-rows", { style: { height: `${rows.length * ROW}px` } });
  const scroller = h(".code", { id, tabindex: 0, role: "listbox", "aria-label": title }, body);
  const byHeat = [...rows.keys()].filter((at) => rows[at].share).sort((a, b) => rows[b].share - rows[a].share);
  const hottest = rows[byHeat[0]]?.share ?? 1;
  let [current, isLinked, drawnFrom] = [-1, () => false, null];

  function line(at) {
    const row = rows[at];
    return h(".code-row", {
      id: `${id}-${at}`, role: "option", "aria-selected": String(at === current),
      class: isLinked(row) && "linked", onclick: () => getSelection().isCollapsed && choose(at),
      style: { top: `${at * ROW}px`, "--heat-level": row.share / hottest },
    }, h("span.measure", row.samples > 0 && [percent(row.share), h("small", count(row.samples))]), cells(row, at));
  }

  function draw(isStale = true) {
    const first = Math.max(Math.floor(scroller.scrollTop / ROW) - SPARE_ROWS, 0);
    if (!isStale && Math.abs(first - drawnFrom) < SPARE_ROWS / 2) return;
    const last = Math.min(first + Math.ceil(scroller.clientHeight / ROW) + 2 * SPARE_ROWS, rows.length);
    fill(body, Array.from({ length: last - first }, (_, n) => line(first + n)));
    drawnFrom = first;
  }

  /** Scrolls to a row without calling `onchoose`. `linked(row)` says which rows to highlight. */
  function show(at, linked = () => false) {
    [current, isLinked] = [at, linked];
    const [above, height] = [at * ROW - scroller.scrollTop, scroller.clientHeight];
    if (at >= 0 && (above < -ROW || above > height)) scroller.scrollTop = at * ROW - height / 2;
    else if (at >= 0) scroller.scrollTop += Math.min(above, 0) + Math.max(above + ROW - height, 0);
    scroller.setAttribute("aria-activedescendant", `${id}-${at}`);
    draw();
  }

  function choose(at, isByUser = true) {
    if (!rows[at]) return;
    show(at);
    onchoose(rows[at], isByUser);
  }

  scroller.onscroll = () => draw(false);
  scroller.onkeydown = (event) => {
    const rank = byHeat.indexOf(current);
    const at = {
      ArrowDown: current + 1, ArrowUp: current - 1, PageDown: current + 20, PageUp: current - 20,
      Home: 0, End: rows.length, n: byHeat[(rank + 1) % byHeat.length], N: byHeat.at(Math.max(rank, 0) - 1),
    }[event.key];
    if (at === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    choose(Math.min(Math.max(at, 0), rows.length - 1));
  };
  return { element: h(".code-frame", scroller, heatMap(rows, hottest, choose)), byHeat, show, choose };
}
