// The elements of lanes over the selected time, for any view that shows some.
import { ticks } from "./axis.js";
import { palette } from "./colours.js";
import { h, surface } from "./dom.js";
import { printable } from "./format.js";
import { describe, drawLane, heightOf, topOfScale } from "./lanes.js";
import { tooltip } from "./parts.js";
import { filterTo, linkIf } from "./rows.js";
import { timeRange } from "./state.js";

export const TITLES = 220;
const RULER = 22;
const CLICK_PIXELS = 4;

/** Returns what lanes are drawn in, if they and their titles have this much room. */
export const frameOf = (about, room) => ({
  width: Math.min(Math.max(room - TITLES, 100), 8192),
  range: (timeRange() ?? about.range).map((ns) => Math.min(ns, about.length_ns)),
  colour: palette(),
});

export const timeAt = ({ width, range: [first, last] }, x) => Math.round(first + (x / width) * (last - first));
export const xOf = ({ width, range: [first, last] }, ns) => ((ns - first) / (last - first)) * width;

/** Returns the element that holds lanes, with a ruler at its top. */
export function laneHolder(frame) {
  const canvas = h("canvas");
  const context = surface(canvas, frame.width, RULER);
  context.fillStyle = frame.colour("--faint");
  for (const { x, text } of ticks(frame.range, frame.width)) {
    context.fillRect(x, RULER - 5, 1, 5);
    context.fillText(text, x + 5, RULER / 2);
  }
  return h(".lanes", { style: { "--titles": `${TITLES}px` } }, h(".lane.ruler", h(".title"), h(".track", canvas)));
}

function title(lane) {
  const name = printable(lane.title);
  const detail = printable(lane.tid ?? lane.device ?? topOfScale(lane));
  return h(".title", { class: lane.is_waiting && "minor", title: [name, detail, lane.process].join(" ") },
    h("span", linkIf(name, filterTo(lane, ["thread"]))), h("span.faint", detail));
}

/** Returns one lane's element. `onclick` and `ondblclick` get a point's x and y. */
export function laneElement(lane, whole, { onclick, ondblclick } = {}) {
  const frame = { ...whole, height: heightOf(lane) };
  const canvas = h("canvas", { role: "img", "aria-label": `${lane.group}: ${lane.title}` });
  const context = surface(canvas, frame.width, frame.height);
  context.fillStyle = frame.colour("--line-soft");
  for (const { x } of ticks(frame.range, frame.width)) context.fillRect(x, 0, 1, frame.height);
  drawLane(context, lane, frame);
  let downX;
  canvas.onpointerdown = (event) => (downX = event.offsetX);
  canvas.onpointerleave = () => tooltip();
  canvas.onpointermove = (event) =>
    tooltip(event, !event.buttons && describe(lane, event.offsetX, event.offsetY, frame));
  canvas.onclick = ({ offsetX, offsetY, detail }) => {
    const wasDrag = Math.abs(offsetX - downX) >= CLICK_PIXELS;
    if (!wasDrag && detail < 2) onclick?.(offsetX, offsetY);
  };
  canvas.ondblclick = ({ offsetX, offsetY }) => ondblclick?.(offsetX, offsetY);
  return h(".lane", title(lane), h(".track", canvas));
}
