// The call tree as a flame graph, with callers above their callees.
import { isReport } from "../ask.js";
import { palette, tintOfCategory, tintOfKind, tintOfModule } from "../colours.js";
import { fill, h, label, surface } from "../dom.js";
import { duration, percent, printable } from "../format.js";
import { kindOf, KINDS, short } from "../names.js";
import { empty, finder, hint, legend, menu, notes, toolbar, tooltip } from "../parts.js";
import { follow, wayFrom } from "../rows.js";
import { remember, state } from "../state.js";
import { callTree } from "./top_down.js";

const ROW = 20;
const MARGIN = 16;
const MOST_LEVELS = 600; // Browsers refuse a taller canvas.

/** Each box's `left` and `share` are of the whole. The first box stands for all samples. */
function boxesOf(rows, key) {
  const root = { name: "all", level: 0, left: 0, share: 1, used: 0, children: [] };
  const [boxes, path] = [[root], [root]];
  for (const row of rows) {
    const parent = path[row.depth];
    const box = { row, parent, name: row[key], level: row.depth + 1, share: row.total_share,
      left: parent.left + parent.used, used: 0, children: [] };
    parent.used += box.share;
    parent.children.push(box);
    boxes.push((path[box.level] = box));
  }
  return boxes;
}

const lineage = (box) => (box.parent ? [...lineage(box.parent), box] : []);

function described({ row, name, share }) {
  const time = (ns) => (ns === undefined ? "" : `, ${duration(ns)}`);
  return [
    short(name), row?.function && `${printable(row.module)} (${KINDS[kindOf(row)]})`,
    `Total ${percent(share)}${time(row?.total_period)}`, row && `Self ${percent(row.share)}${time(row.period)}`,
  ];
}

/** Returns what gives a row's colour, and the elements that choose and explain the colours. */
function colouring(rows, key) {
  if (key === "category") return [(row) => tintOfCategory(row.category), hint("Colours are categories.")];
  const kinds = Object.keys(KINDS).filter((kind) => rows.some((row) => kindOf(row) === kind));
  const by = state().get("colour") ?? (kinds.includes("python") || kinds.includes("device") ? "kind" : "module");
  const chooser = menu("Colour by", "colour", [["kind", "Kind"], ["module", "Module"]], by);
  if (by === "module") return [(row) => tintOfModule(row.module), chooser];
  return [(row) => tintOfKind(kindOf(row)), [chooser, legend(kinds.map((kind) => [KINDS[kind], tintOfKind(kind)]))]];
}

export async function flame({ ask, width: pageWidth }) {
  const { table, key, controls } = await callTree(ask);
  if (!table.rows.length) return [toolbar(controls), empty(...table.notes)];
  const boxes = boxesOf(table.rows, key);
  const width = Math.max(pageWidth - 2 * MARGIN - 14, 100);
  const status = h(".status", { "aria-live": "polite" });
  const canvas = h("canvas.flame", { id: "flame", tabindex: 0, "data-first": true,
    role: "application", "aria-label": "Flame graph. Arrows move, Space zooms, Enter opens." });
  let root = state().getAll("root").reduce(
    (box, name) => box.children.find((child) => child.name === name) ?? box, boxes[0]);
  let [current, text, shown] = [root, state().get("find") ?? "", []];

  const [tintOfRow, colours] = colouring(table.rows, key);
  const tintOf = ({ row }) => (row ? tintOfRow(row) : "--tint-none");
  const isFound = (box) => box.row && box.name.toLowerCase().includes(text.toLowerCase());
  const foundShare = (box) =>
    isFound(box) ? box.share : box.children.reduce((sum, child) => sum + foundShare(child), 0);

  function draw() {
    const colour = palette();
    const xOf = (left) => Math.min(Math.max((left - root.left) / root.share, 0), 1) * width;
    shown = boxes
      .map((box) => ({ box, x: xOf(box.left), long: xOf(box.left + box.share) - xOf(box.left) }))
      .filter(({ box, long }) => long >= 0.5 && box.level < MOST_LEVELS);
    const levels = shown.reduce((most, { box }) => Math.max(most, box.level), 0) + 1;
    const context = surface(canvas, width, levels * ROW);
    for (const { box, x, long } of shown) {
      const isDim = text ? !isFound(box) : box.level < root.level;
      const y = box.level * ROW;
      context.globalAlpha = isDim ? 0.3 : 1;
      context.fillStyle = colour(tintOf(box));
      context.beginPath();
      context.roundRect(x, y, Math.max(long - 1, 0.5), ROW - 1, long > 6 ? 2 : 0);
      context.fill();
      context.globalAlpha = isDim ? 0 : (box.name.length % 3) * 0.12; // Neighbours differ.
      context.fillStyle = "white";
      context.fill();
      context.globalAlpha = 1;
      context.fillStyle = context.strokeStyle = colour(isDim ? "--text" : "--on-tint");
      label(context, short(box.name), x + 4, y + ROW / 2, long - 8);
      context.strokeStyle = colour("--text");
      if (box === current && box.row) context.strokeRect(x + 0.5, y + 0.5, long - 2, ROW - 2);
    }
    const found = text && h("b", `${percent(foundShare(boxes[0]))} is in what was found.`);
    fill(status, found, current.row ? described(current).filter(Boolean).join("  ·  ")
      : hint(isReport ? "Click a box to zoom." : "Click a box to zoom, or double-click it for its source."));
  }

  function zoom(box) {
    root = current = box;
    remember({ root: lineage(box).map((ancestor) => ancestor.name) });
    draw();
  }

  const boxAt = ({ offsetX, offsetY }) => shown.find(({ box, x, long }) =>
    box.level === Math.floor(offsetY / ROW) && x <= offsetX && offsetX < x + long)?.box;
  const open = (box) => box?.row && follow(wayFrom(box.row, [key]));
  canvas.onpointerleave = () => tooltip();
  canvas.onpointermove = (event) => tooltip(event, boxAt(event) && described(boxAt(event)));
  canvas.onclick = (event) => event.detail === 1 && boxAt(event) && zoom(boxAt(event));
  canvas.ondblclick = (event) => open(boxAt(event));
  canvas.onkeydown = (event) => {
    const siblings = current.level > root.level ? current.parent.children : [];
    const step = (box) => () => box && (box.level < root.level ? zoom(box) : ((current = box), draw()));
    const action = {
      ArrowUp: step(current.parent),
      ArrowDown: step(current.children[0]),
      ArrowLeft: step(siblings[siblings.indexOf(current) - 1]),
      ArrowRight: step(siblings[siblings.indexOf(current) + 1]),
      " ": () => zoom(current),
      Escape: () => zoom(boxes[0]),
      Enter: () => open(current),
    }[event.key];
    if (!action || event.altKey) return;
    event.preventDefault();
    action();
  };
  draw();
  const find = finder((typed) => (remember({ find: (text = typed) }), draw()));
  return [
    toolbar(controls, find, colours),
    h(".scroller", { "data-scrolls": "flame" }, canvas, notes(table.notes)),
    status,
  ];
}
