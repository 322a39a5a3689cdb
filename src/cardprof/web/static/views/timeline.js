// The lanes over the selected time. Zooming here is the selection of every other view.
import { isReport } from "../ask.js";
import { dragToSelect, fitted, panned, selectTime, ticks, zoomed } from "../axis.js";
import { palette, tintOfPart } from "../colours.js";
import { h, surface } from "../dom.js";
import { printable } from "../format.js";
import { describe, drawLane, heightOf, markAt, topOfScale } from "../lanes.js";
import { empty, hint, notes, swatch, toolbar, tooltip } from "../parts.js";
import { sourceOf } from "../rows.js";
import { filterKey, go, href, timeRange } from "../state.js";

const TITLES = 220;
const SCROLL_BAR = 14;
const RULER = 22;
const LEGEND = 7;
const SETTLE_MS = 60;

function ruler(frame) {
  const canvas = h("canvas");
  const context = surface(canvas, frame.width, RULER);
  context.fillStyle = frame.colour("--faint");
  for (const { x, text } of ticks(frame.range, frame.width)) {
    context.fillRect(x, RULER - 5, 1, 5);
    context.fillText(text, x + 5, RULER / 2);
  }
  return h(".lane.ruler", h(".title"), h(".track", canvas));
}

function track(lane, whole, about) {
  const frame = { ...whole, height: heightOf(lane) };
  const canvas = h("canvas", { role: "img", "aria-label": `${lane.group}: ${lane.title}` });
  const context = surface(canvas, frame.width, frame.height);
  context.fillStyle = frame.colour("--line-soft");
  for (const { x } of ticks(frame.range, frame.width)) context.fillRect(x, 0, 1, frame.height);
  drawLane(context, lane, frame);
  canvas.onpointerleave = () => tooltip();
  canvas.onpointermove = (event) =>
    tooltip(event, !event.buttons && describe(lane, event.offsetX, event.offsetY, frame));
  canvas.ondblclick = (event) => {
    const mark = markAt(lane, event.offsetX, event.offsetY, frame);
    if (mark?.is_kernel) go(sourceOf({ function: mark.name }));
    else if (mark && !isReport) selectTime([mark.start_ns, mark.end_ns], about.length_ns);
  };
  return h(".track", canvas);
}

function title(lane) {
  const name = printable(lane.title);
  const detail = printable(lane.tid ?? lane.device ?? topOfScale(lane));
  const only = lane.tid !== undefined && !isReport && href({ [filterKey("thread")]: lane.tid });
  return h(".title", { class: lane.is_waiting && "minor", title: [name, detail, lane.process].join(" ") },
    only ? h("a", { href: only }, name) : h("span", name), h("span.faint", detail));
}

/** Stretches what is drawn at once, and asks for the new lanes when the user pauses. */
function steering(element, drawn, about) {
  let [wanted, timer] = [drawn, 0];
  return (change) => {
    const [first, last] = (wanted = fitted(change(wanted), about.length_ns));
    const shift = ((drawn[0] - first) / (last - first)) * 100;
    const scale = (drawn[1] - drawn[0]) / (last - first);
    element.style.setProperty("--stretch", `translateX(${shift}%) scaleX(${scale})`);
    clearTimeout(timer);
    timer = setTimeout(() => selectTime(wanted, about.length_ns, Boolean(timeRange())), SETTLE_MS);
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

export async function timeline({ about, ask, width: pageWidth, onShown }) {
  const width = Math.min(Math.max(pageWidth - TITLES - SCROLL_BAR, 100), 8192);
  const range = (timeRange() ?? about.range).map((ns) => Math.min(ns, about.length_ns));
  const table = await ask("lanes", { overview: false, pixels: width });
  if (!table.rows.length) return empty(...table.notes);
  const frame = { width, range, colour: palette() };
  const element = h(".lanes", { style: { "--titles": `${TITLES}px` } }, ruler(frame));
  let group;
  for (const lane of table.rows) {
    const heading = about.cards.length > 1 ? `${lane.card}: ${lane.group}` : lane.group;
    if (heading !== group && heading !== "Overview") element.append(h("h2.group", printable(heading)));
    group = heading;
    element.append(h(".lane", title(lane), track(lane, frame, about)));
  }
  dragToSelect(element, () => range, about.length_ns);

  let keys;
  if (!isReport) onShown(() => (keys = controls(element, frame, about)));
  const button = (text, name, onclick) => h("button", { id: name, title: name, onclick }, text);
  const legend = new Map(table.rows.filter((lane) => lane.key === table.rows.find((other) => other.key)?.key)
    .flatMap((lane) => lane.series?.slice(0, LEGEND).map(({ name }) => [name, tintOfPart(lane.key, name)]) ?? []));
  return h(".column",
    toolbar(
      !isReport && h(".switcher",
        button("−", "Zoom out (s)", () => keys.s()), button("+", "Zoom in (w)", () => keys.w()),
        button("All", "The whole session", () => go({ time: null }))),
      hint(`${isReport ? "" : "Drag to zoom and filter. "}Double-click a kernel for its source.`),
      h(".legend", [...legend].map(([name, tint]) => h("span", swatch(tint), printable(name))))),
    h(".scroller", { id: "lanes", tabindex: 0, "data-first": true, "data-scrolls": "lanes",
      role: "group", "aria-label": "Lanes" }, element, notes(table.notes)));
}
