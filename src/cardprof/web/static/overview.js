// The strip above every view: the whole session, with the selected time marked.
import { ask, isReport } from "./ask.js";
import { dragToSelect, ticks } from "./axis.js";
import { palette } from "./colours.js";
import { fill, h, surface } from "./dom.js";
import { printable, sentence } from "./format.js";
import { describe, drawLane } from "./lanes.js";
import { tooltip } from "./parts.js";
import { state, timeRange } from "./state.js";

const HEIGHT = 36;
const LABELS = 16;
const MOST_LANES = 4;

export function overview(about) {
  const canvas = h("canvas", { role: "img", "aria-label": "Samples over the whole session" });
  const element = h(".overview", canvas);
  const range = about.range;
  let [asked, lanes, problem] = [null, [], ""];
  dragToSelect(element, () => range, about.length_ns);
  const frame = () => ({ width: element.clientWidth, height: HEIGHT, range, colour: palette() });
  canvas.onpointerleave = () => tooltip();
  canvas.onpointermove = (event) => {
    const lane = lanes[Math.floor((Math.max(event.offsetY - LABELS, 0) / HEIGHT) * lanes.length)];
    const lines = !event.buttons && lane && describe(lane, event.offsetX, 0, frame());
    tooltip(event, lines && [...lines, !isReport && "Drag to select a time"]);
  };

  function draw() {
    const { width, colour } = frame();
    const context = surface(canvas, width, HEIGHT + LABELS);
    for (const { x, text } of ticks(range, width)) {
      context.fillStyle = colour("--line");
      context.fillRect(x, 0, 1, HEIGHT + LABELS);
      context.fillStyle = colour("--faint");
      context.fillText(text, x + 5, LABELS / 2 + 1);
    }
    context.translate(0, LABELS);
    context.fillStyle = colour("--warn");
    context.fillText(printable(problem), 16, HEIGHT / 2);
    for (const lane of lanes) {
      drawLane(context, lane, { ...frame(), height: HEIGHT / lanes.length });
      context.translate(0, HEIGHT / lanes.length);
    }
    const [left, right] = (timeRange() ?? []).map((ns) => Math.min(ns / about.length_ns, 1) * 100);
    const style = { left: `${left}%`, width: `${right - left}%` };
    fill(element, canvas, timeRange() && !isReport && h(".window", { style }));
  }

  async function update(isStale) {
    const pixels = Math.min(element.clientWidth || 1, 8192);
    const question = { filters: {}, time_ns: null, only: "overview", pixels };
    const key = `${pixels} ${state().get("event")}`;
    draw();
    if (key === asked && !isStale) return;
    asked = key;
    const answer = await ask("lanes", question).catch((error) => ({ rows: [], error }));
    if (asked !== key) return;
    const { rows } = answer;
    problem = answer.error ? sentence(answer.error.message) : "";
    const telling = rows.filter((lane) => lane.shape === "stack" || lane.device);
    lanes = (telling.length ? telling : rows).slice(0, MOST_LANES);
    draw();
  }

  return { element, update };
}
