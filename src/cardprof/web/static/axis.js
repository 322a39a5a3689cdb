// The time axis: its ticks, and choosing a part of it.
import { isReport } from "./ask.js";
import { h } from "./dom.js";
import { duration, moment } from "./format.js";
import { go, timeChange } from "./state.js";

const SHORTEST_NS = 100;
const TICK_PIXELS = 110;
const DRAG_PIXELS = 4;

/** Returns the position and the label of each tick, for a time range that is `width` pixels wide. */
export function ticks([first, last], width) {
  const wanted = ((last - first) * TICK_PIXELS) / width;
  const power = 10 ** Math.floor(Math.log10(wanted));
  const step = Math.max([1, 2, 5, 10].find((digit) => digit * power >= wanted) * power, 1);
  const found = [];
  for (let ns = Math.ceil(first / step) * step; ns < last; ns += step)
    found.push({ x: Math.round(((ns - first) / (last - first)) * width), text: moment(ns, step) });
  return found.map(({ x, text }) => ({ x, text: x + 7 * text.length < width ? text : "" }));
}

/** Returns a range of the same length, moved into the session if it reaches outside. */
export function fitted([first, last], lengthNs) {
  const length = Math.round(Math.min(Math.max(last - first, SHORTEST_NS), lengthNs));
  const start = Math.round(Math.min(Math.max(first, 0), lengthNs - length));
  return [start, start + length];
}

export function selectTime(range, lengthNs, replaces = false) {
  const [first, last] = fitted(range, lengthNs);
  go(timeChange(last - first < lengthNs ? [first, last] : null), replaces);
}

/** Returns a range `factor` times as long. The point at the fraction `part` of it stays put. */
export function zoomed([first, last], factor, part = 0.5) {
  const length = Math.max((last - first) * factor, SHORTEST_NS);
  const fixed = first + part * (last - first);
  return [fixed - part * length, fixed + (1 - part) * length];
}

export const panned = ([first, last], part) =>
  [first + part * (last - first), last + part * (last - first)];

/** Lets a drag that starts on a canvas within `area` select a part of `range()`. */
export function dragToSelect(area, range, lengthNs) {
  if (isReport) return;
  area.addEventListener("pointerdown", (down) => {
    if (down.button || down.target.tagName !== "CANVAS") return;
    const box = down.target.getBoundingClientRect();
    const band = h(".band");
    const drag = new AbortController();
    const listen = (name, handler) => addEventListener(name, handler, { signal: drag.signal });
    const nsOf = (x) => range()[0] + ((x - box.left) / box.width) * (range()[1] - range()[0]);
    const ends = (event) =>
      [down.clientX, Math.min(Math.max(event.clientX, box.left), box.right)].sort((a, b) => a - b);
    const stop = () => (drag.abort(), band.remove());
    listen("pointermove", (event) => {
      const [left, right] = ends(event);
      if (right - left < DRAG_PIXELS) return band.remove();
      band.style.left = `${left - area.getBoundingClientRect().left}px`;
      band.style.width = `${right - left}px`;
      band.dataset.length = duration(nsOf(right) - nsOf(left));
      area.append(band);
    });
    listen("pointerup", (event) => {
      const [left, right] = ends(event);
      stop();
      if (right - left >= DRAG_PIXELS) selectTime([nsOf(left), nsOf(right)], lengthNs);
    });
    listen("pointercancel", stop);
  });
}
