// The lanes over the selected time. Zooming here is the selection of every other view.
import { isReport } from "../ask.js";
import { dragToSelect, fitted, panned, selectTime, zoomed } from "../axis.js";
import { tintOfPart } from "../colours.js";
import { h } from "../dom.js";
import { printable } from "../format.js";
import { isCrowdedAt, markAt } from "../lanes.js";
import { empty, hint, legend, notes, toolbar } from "../parts.js";
import { picker, pickOf } from "../picked.js";
import { filterTo, follow, linkIf, sourceOfKernel } from "../rows.js";
import { go } from "../state.js";
import { frameOf, laneElement, laneHolder, timeAt, TITLES } from "../tracks.js";

const SCROLL_BAR = 14;
const LEGEND = 7;
const SETTLE_MS = 60;
const CROWD_ZOOM = 1 / 20;
let steeredTo; // The address after the last zoom by key or wheel.

/** Returns the heading of a rank's lanes or a card's, if the result has more than one of those. */
function sectionHeading(lane, about) {
  const hasRank = lane.rank !== null;
  if (!hasRank && about.cards.length < 2) return undefined;
  const title = hasRank ? `Rank ${lane.rank}` : printable(lane.card);
  return h("h2.section", linkIf(title, filterTo(lane, [hasRank ? "rank" : "card"])),
    !hasRank && h("code.faint", printable(lane.command)));
}

/** Returns what a click and a double click on a lane do. */
function clicks(lane, frame, about, picking) {
  function onclick(x, y) {
    const mark = markAt(lane, x, y, frame);
    if (mark) return lane.table && picking().choose(pickOf(lane.card, { ...mark, table: lane.table }));
    if (isCrowdedAt(lane, x, y, frame))
      return selectTime(zoomed(frame.range, CROWD_ZOOM, x / frame.width), about.length_ns);
    return lane.table === "commands" && picking().choose(["gap", lane.card, timeAt(frame, x), lane.device]);
  }

  function ondblclick(x, y) {
    const mark = markAt(lane, x, y, frame);
    if (mark?.is_kernel) follow(sourceOfKernel(mark));
    else if (mark && !isReport) selectTime([mark.start_ns, mark.end_ns], about.length_ns);
  }
  return { onclick: isReport ? undefined : onclick, ondblclick };
}

/** Stretches what is drawn at once, and asks for the new lanes when the user pauses. */
function steering(element, drawn, about) {
  let [wanted, timer] = [drawn, 0];
  // One step in the history is for the whole of a zoom, and must not replace what a drag selected.
  function settle() {
    selectTime(wanted, about.length_ns, location.hash === steeredTo);
    steeredTo = location.hash;
  }
  return (change) => {
    const [first, last] = (wanted = fitted(change(wanted), about.length_ns));
    const shift = ((drawn[0] - first) / (last - first)) * 100;
    const scale = (drawn[1] - drawn[0]) / (last - first);
    element.style.setProperty("--stretch", `translateX(${shift}%) scaleX(${scale})`);
    clearTimeout(timer);
    timer = setTimeout(settle, SETTLE_MS);
  };
}

function controls(element, frame, about) {
  const steer = steering(element, frame.range, about);
  const zoom = (factor, part) => () => steer((range) => zoomed(range, factor, part));
  const pan = (part) => () => steer((range) => panned(range, part));
  const keys = {
    w: zoom(0.5), "+": zoom(0.5), "=": zoom(0.5), s: zoom(2), "-": zoom(2),
    a: pan(-0.2), ArrowLeft: pan(-0.2), d: pan(0.2), ArrowRight: pan(0.2),
  };
  element.closest("main > *").addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  });
  element.addEventListener("wheel", (event) => {
    const part = (event.clientX - element.getBoundingClientRect().left - TITLES) / frame.width;
    if (event.ctrlKey || event.metaKey) zoom(2 ** (event.deltaY / 200), Math.max(part, 0))();
    else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))
      pan((event.deltaX || event.deltaY) / frame.width)();
    else return;
    event.preventDefault();
  }, { passive: false });
  return keys;
}

export async function timeline({ about, ask, width, onShown }) {
  const frame = frameOf(about, width - SCROLL_BAR);
  const table = await ask("lanes", { only: "all", pixels: frame.width });
  if (!table.rows.length) return empty(...table.notes);
  const [element, placed] = [laneHolder(frame), []];
  table.rows.forEach((lane, at) => {
    const before = table.rows[at - 1];
    const isNewSection = lane.card !== before?.card || lane.rank !== before.rank;
    const isNewGroup = (isNewSection || lane.group !== before.group) && lane.group !== "Overview";
    placed.push({ lane, element: laneElement(lane, frame, clicks(lane, frame, about, () => picking)) });
    element.append(...[isNewSection && sectionHeading(lane, about), isNewGroup && h("h3.group", lane.group),
      placed[at].element].filter(Boolean));
  });
  const picking = picker(ask, element, frame, placed);
  dragToSelect(element, () => frame.range, about.length_ns);

  let keys;
  if (!isReport) onShown(() => ((keys = controls(element, frame, about)), picking.show()));
  const button = (text, name, onclick) => h("button", { id: name, title: name, onclick }, text);
  const { key } = table.rows.find((lane) => lane.key) ?? {};
  const tints = new Map(table.rows.filter((lane) => key && lane.key === key)
    .flatMap((lane) => lane.series.slice(0, LEGEND).map(({ name }) => [printable(name), tintOfPart(key, name)])));
  const hasQueues = table.rows.some((lane) => lane.table === "commands");
  return h(".column",
    toolbar(
      !isReport && h(".switcher",
        button("−", "Zoom out (s)", () => keys.s()), button("+", "Zoom in (w)", () => keys.w()),
        button("All", "The whole session", () => go({ time: null }))),
      !isReport && hint(`Drag to zoom.${hasQueues ? " Click a launch for its stack, or a gap for its cause." : ""}`),
      legend([...tints])),
    h(".scroller", { id: "lanes", tabindex: 0, "data-first": true, "data-scrolls": "lanes",
      role: "group", "aria-label": "Lanes" }, element, notes(table.notes)),
    picking.pane);
}
