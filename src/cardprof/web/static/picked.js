// What was clicked on the timeline: a launch with its call and stack, or a gap with its cause.
import { zoomed } from "./axis.js";
import { idleCauses } from "./causes.js";
import { fill, h, svg } from "./dom.js";
import { duration, moment, printable } from "./format.js";
import { grid } from "./grid.js";
import { bandOf } from "./lanes.js";
import { short } from "./names.js";
import { empty, later, link, notes } from "./parts.js";
import { codeCells, sourceOf, sourceOfKernel } from "./rows.js";
import { remember, state, timeChange } from "./state.js";
import { TITLES, xOf } from "./tracks.js";

const STACK = [["function", "Stack, innermost first"], ["file", "Line"], ["module", "Module"]]
  .map(([key, title]) => ({ key, title, unit: "TEXT" }));

/** The address has a pick as its kind (commands, calls or gap), its card, its row or time, and a gap's device. */
export const pickOf = (card, span) => [span.table, card, span.row];

/** Returns the changes to the address that show these spans on the timeline, with some room. */
function around(...spans) {
  const ends = [Math.min(...spans.map((s) => s.start_ns)), Math.max(...spans.map((s) => s.end_ns))];
  return timeChange(zoomed(ends, 1.4).map((ns) => Math.max(ns, 0)));
}

const timed = (span) => h("span.faint", ` ${duration(span.end_ns - span.start_ns)}, from ${moment(span.start_ns)}`);

/** Draws outlines and arrows over the lanes. `placed` has each lane with its element. */
function marker(overlay, frame, placed) {
  function boxOf(isItsLane, span) {
    const found = placed.find(({ lane }) => isItsLane(lane));
    if (!found) return undefined;
    const [top, height] = bandOf(found.lane, span.row);
    const [left, right] = [span.start_ns, span.end_ns].map((ns) => Math.min(Math.max(xOf(frame, ns), -9), frame.width + 9));
    return { x: left, y: found.element.offsetTop + top, width: Math.max(right - left, 2), height };
  }

  function arrow(from, to) {
    const isUp = to.y < from.y;
    const [x, y] = [to.x + Math.min(to.width / 2, 4), to.y + (isUp ? to.height : 0)];
    const [fromX, fromY] = [from.x + Math.min(from.width / 2, 4), from.y + (isUp ? 0 : from.height)];
    const [middle, back] = [(fromY + y) / 2, isUp ? 7 : -7];
    return svg("g.arrow", svg("path", { d: `M${fromX} ${fromY}C${fromX} ${middle} ${x} ${middle} ${x} ${y + back}` }),
      svg("path.head", { d: `M${x} ${y}l-4 ${back}h8z` }));
  }

  return {
    spans(card, call, commands) {
      const from = call && boxOf((lane) => lane.card === card && lane.table === "calls" && lane.tid === call.tid, call);
      const boxes = commands.flatMap((span) => boxOf((lane) => lane.card === card && lane.queue === span.queue, span) ?? []);
      const outlines = [from ?? [], ...boxes].flat().map((box) => svg("rect", box));
      fill(overlay, outlines, from && boxes.map((box) => arrow(from, box)));
    },
    gap(card, device, span) {
      const queues = placed.filter(({ lane }) => lane.card === card && lane.table === "commands" && lane.device === device);
      fill(overlay, queues.map(({ lane }) => svg("rect.gap", boxOf((other) => other === lane, span))));
    },
  };
}

function launch(table, card, frame, mark) {
  const { call, commands, stack } = table.rows[0];
  mark.spans(card, call, commands);
  const spans = [call, ...commands].filter(Boolean);
  const isInSight = spans.every((span) => span.end_ns >= frame.range[0] && span.start_ns <= frame.range[1]);
  const item = (span) => {
    const source = span.is_kernel && sourceOfKernel(span);
    return h("p", link(short(span.name), { ...around(span), pick: pickOf(card, span) }), timed(span),
      source && [" · ", link("Source", source)]);
  };
  const users = stack.findIndex((row) => row.is_users);
  return [
    h(".facts", h("h2", call ? `Call on ${printable(call.thread)} ${call.tid}` : "Command"), call && item(call),
      call && commands.length > 0 && h("h2", "It enqueued"), commands.map(item),
      !isInSight && h("p", link("Show the call and its commands", around(...spans))), notes(table.notes)),
    stack.length > 0 && h(".scroller", grid({ columns: STACK, rows: stack },
      { cells: codeCells, open: sourceOf, chosen: users, rowClass: (row) => row.is_users && "users" })),
  ];
}

async function gap(table, [card, device], ask, mark) {
  if (!table.rows.length) return empty(...table.notes);
  const [span] = table.rows;
  mark.gap(card, device, span);
  const causes = await ask("idle_causes", { filters: { card: [card] }, time_ns: [span.start_ns, span.end_ns], device });
  return [
    h(".facts", h("h2", `${printable(device)} was idle`), h("p", link("This gap", around(span)), timed(span)),
      h("p", "It ended with ", link(short(span.ended_by.name), { pick: pickOf(card, span.ended_by) })),
      h("p", link("The host's stacks meanwhile",
        { view: "flame", event: "device-idle", ...timeChange([span.start_ns, span.end_ns]) }))),
    h(".scroller", idleCauses(causes)),
  ];
}

function showUsersFrame(place) {
  const row = place.querySelector("tr.users");
  if (row) row.closest(".scroller").scrollTop = row.offsetTop - 3 * row.offsetHeight;
}

/** Returns the pane under the lanes, and what shows a pick in it. `lanes` gets the overlay. */
export function picker(ask, lanes, frame, placed) {
  const pane = h("section.picked", { "aria-label": "Picked", hidden: true });
  const overlay = svg("svg.overlay", { width: frame.width, style: { left: `${TITLES}px` } });
  const mark = marker(overlay, frame, placed);
  let latest;
  lanes.append(overlay);

  function show(pick = state().getAll("pick")) {
    const [kind, card, number, device] = (latest = pick);
    fill(overlay);
    fill(pane).hidden = !kind;
    if (!kind) return;
    const asked = kind === "gap" ? ask("gap", { card, device, at_ns: number }) : ask("linked", { card, kind, row: number });
    const content = asked.then((table) => latest === pick
      && (kind === "gap" ? gap(table, [card, device], ask, mark) : launch(table, card, frame, mark)));
    const close = h("button.icon", { "aria-label": "Close", onclick: () => choose([]) }, "×");
    fill(pane, later(content, h(".later.beside"), showUsersFrame), close);
  }

  function choose(pick) {
    remember({ pick });
    show(pick);
  }
  return { pane, show, choose };
}
