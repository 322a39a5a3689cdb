// The frame of a plot: its axes, and points that lead somewhere.
import { svg } from "./dom.js";
import { tooltip } from "./parts.js";

const MARGIN = { left: 76, right: 24, top: 16, bottom: 46 };

/** An axis has a `title`, its `ticks` as values and texts, and `part(value)`, which is from 0 to 1. */
export function logAxis(title, least, most, write) {
  const powers = [];
  for (let power = Math.ceil(Math.log10(least)); 10 ** power <= most; power++) powers.push(10 ** power);
  const between = [10 ** Math.floor(Math.log10(least)), ...powers].flatMap((power) => [2 * power, 5 * power]);
  const values = [...new Set([...powers, ...(powers.length < 3 ? between : [])])];
  return {
    title,
    ticks: values.filter((value) => value >= least && value <= most).map((value) => [value, write(value)]),
    part: (value) => Math.log(Math.min(Math.max(value, least), most) / least) / Math.log(most / least),
  };
}

export const listAxis = (title, values) =>
  ({ title, ticks: values.map((value) => [value, value]), part: (value) => (values.indexOf(value) + 0.5) / values.length });

/** Returns a plot. `content(at)` gives its elements, and `at(x, y)` the pixels of two values. */
export function plot(title, [width, height], [across, up], content) {
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const xOf = (value) => MARGIN.left + across.part(value) * (right - MARGIN.left);
  const yOf = (value) => bottom - up.part(value) * (bottom - MARGIN.top);
  return svg("svg.plot", { width, height, role: "group", "aria-label": title },
    across.ticks.map(([value, text]) => [
      svg("path.rule", { d: `M${xOf(value)} ${MARGIN.top}V${bottom}` }), svg("text", { x: xOf(value), y: bottom + 16 }, text)]),
    up.ticks.map(([value, text]) => [
      svg("path.rule", { d: `M${MARGIN.left} ${yOf(value)}H${right}` }),
      svg("text.end", { x: MARGIN.left - 8, y: yOf(value) + 4 }, text)]),
    svg("text", { x: (MARGIN.left + right) / 2, y: height - 8 }, across.title),
    svg("text", { transform: `translate(14 ${(MARGIN.top + bottom) / 2}) rotate(-90)` }, up.title),
    content((x, y) => [xOf(x), yOf(y)]));
}

/** Returns a point that is a link. `lines` are those of its tooltip. */
export const point = ([cx, cy], r, tint, lines, address, isChosen = false) =>
  svg("a.point", { href: address, "aria-label": lines[0], "aria-current": isChosen && "true",
    onpointermove: (event) => tooltip(event, lines), onpointerleave: () => tooltip() },
  svg("circle", { cx, cy, r, style: { fill: `var(${tint})` } }));
