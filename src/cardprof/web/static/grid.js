// A table that sorts, folds and answers the keyboard.
import { fill, h } from "./dom.js";
import { cell, count, printable } from "./format.js";
import { kindTag, short } from "./names.js";
import { empty, link, notes } from "./parts.js";
import { go, state } from "./state.js";
import { shapeOf } from "./tree.js";

const PAGE = 200;
const NAMES = ["function", "name", "file"];
// By a name's key: the key of what tells its namesakes apart, which is shown after it.
const QUALIFIERS = { function: "where", kernel: "variant", name: "variant" };
const BARS = ["share", "total_share"];
const OPEN_SHARE = 0.05;

/** Which rows of a long table the address asks for. */
export function paging() {
  const now = state();
  return {
    find: now.get("find") ?? "",
    order_by: now.get("sort") ?? "",
    ascending: now.has("ascending"),
    top: PAGE,
    first: Math.max(parseInt(now.get("from")) || 0, 0),
  };
}

const isText = (column) => column.unit === "TEXT";

function heading(column, isSortable, main) {
  const { order_by: sort, ascending } = paging();
  const isChosen = isSortable && sort === column.key;
  const onclick = () =>
    go({ sort: column.key, ascending: (isChosen ? !ascending : isText(column)) && "1", from: null });
  const title = printable(column.title);
  return h("th", {
    scope: "col",
    class: column === main ? "main" : !isText(column) && "number",
    "aria-sort": isChosen && (ascending ? "ascending" : "descending"),
  }, isSortable ? h("button", { id: `sort-${column.key}`, onclick }, title) : title);
}

function content(column, row, options) {
  const isName = column.key in QUALIFIERS && row[column.key];
  const text = options.cells?.[column.key]?.(row) ?? (isName ? short(row[column.key]) : cell(column, row));
  const qualifier = row[QUALIFIERS[column.key]];
  const tag = column.key === "function" && kindTag(row);
  if (isName) return [tag, text, qualifier && h("span.faint", ` ${printable(qualifier)}`)];
  if (!BARS.includes(column.key) || typeof row[column.key] !== "number") return text;
  const style = { "--share": Math.min(row[column.key], 1) };
  return h("span.share", { style, class: column.key === "total_share" && "total" }, h("i"), text);
}

/**
 * Returns a table element, which is a tree if the rows have a `depth`.
 *
 * Options: `hide` (keys), `first` (the key of the leading column), `cells` (a renderer for some
 * keys), `isSortable`, `choose(row)` for a click, and `rowClass(row)`. `open(row)` gives the changes
 * to the address for a double click or Enter, and `filter(row)` those that keep only this row.
 * Either may give none.
 */
export function grid(table, options = {}) {
  const { rows } = table;
  const hidden = [...Object.values(QUALIFIERS), ...(options.hide ?? [])];
  const columns = table.columns.filter((c) => !hidden.includes(c.key));
  const main = columns.find((c) => c.key === options.first)
    ?? NAMES.map((key) => columns.find((c) => c.key === key)).find(Boolean)
    ?? columns.find(isText);
  if (main) columns.unshift(...columns.splice(columns.indexOf(main), 1));
  const tree = rows[0]?.depth === undefined ? null : shapeOf(rows);
  const isOpen = rows.map((row) => row.is_open ?? row.total_share >= (options.openShare ?? OPEN_SHARE));
  const [filterOf, wayOf] = [options.filter, options.open].map((given) => given ?? (() => false));
  const body = h("tbody");
  const lines = new Map();
  let current = 0;

  function line(at) {
    const row = rows[at];
    const cells = columns.map((column) => {
      const title = row.unavailable?.[column.key] ?? (isText(column) && cell(column, row));
      const kind = column === main ? "main" : isText(column) ? "text" : "number";
      const poor = row.poor?.includes(column.key) ? " poor" : "";
      return h("td", { class: kind + poor, title }, content(column, row, options));
    });
    if (tree) {
      const onclick = () => tree[at].children && fold(at, !isOpen[at]);
      cells[0].prepend(h("span.twist", { onclick, ondblclick: (e) => e.stopPropagation() }));
      cells[0].style.setProperty("--indent", tree[at].indent);
    }
    if (filterOf(row)) {
      const onclick = () => go(filterOf(row));
      cells[0].append(h("button.only", { tabindex: -1, title: "Keep only this (f)", onclick }, "Filter"));
    }
    return h("tr", {
      tabindex: -1, "data-at": at, "aria-level": tree && row.depth + 1, class: options.rowClass?.(row),
      "data-opens": Boolean(wayOf(row)),
      onfocus: () => at === current || move(at),
      onclick: (event) => event.currentTarget.ariaSelected || move(at),
      ondblclick: () => wayOf(row) && go(wayOf(row)),
    }, cells);
  }

  function show() {
    const shown = [];
    let hiddenBelow = Infinity;
    rows.forEach((row, at) => {
      if (row.depth > hiddenBelow) return;
      hiddenBelow = tree && !isOpen[at] ? row.depth : Infinity;
      if (!lines.has(at)) lines.set(at, line(at));
      if (tree?.[at].children) lines.get(at).setAttribute("aria-expanded", isOpen[at]);
      shown.push(lines.get(at));
    });
    const deepest = shown.reduce((most, { dataset }) => Math.max(most, tree?.[dataset.at].indent ?? 0), 1);
    fill(body, shown).style.setProperty("--deepest", deepest);
  }

  function fold(at, opens) {
    isOpen[at] = opens;
    // A chain of single calls opens as one.
    for (let next = at; opens && rows[next + 1]?.total_share === rows[next].total_share; )
      isOpen[++next] = true;
    show();
    move(at);
  }

  function move(at, focuses = true) {
    lines.get(current)?.setAttribute("tabindex", -1);
    lines.get(current)?.removeAttribute("aria-selected");
    const chosen = lines.get((current = at));
    chosen.tabIndex = 0;
    if (focuses || options.choose) chosen.setAttribute("aria-selected", "true");
    if (focuses) chosen.focus();
    options.choose?.(rows[at], focuses);
  }

  function onkeydown(event) {
    if (event.target.tagName !== "TR" || event.ctrlKey || event.metaKey || event.altKey) return;
    const place = lines.get(current).sectionRowIndex;
    const step = (by) => () =>
      move(+body.rows[Math.min(Math.max(place + by, 0), body.rows.length - 1)].dataset.at);
    const isUnfolded = tree?.[current].children && isOpen[current];
    const action = {
      ArrowDown: step(1), ArrowUp: step(-1), PageDown: step(20), PageUp: step(-20),
      Home: step(-Infinity), End: step(Infinity),
      ArrowRight: tree?.[current].children && (isUnfolded ? step(1) : () => fold(current, true)),
      ArrowLeft: tree && (() =>
        isUnfolded ? fold(current, false) : tree[current].parent >= 0 && move(tree[current].parent)),
      Enter: wayOf(rows[current]) && (() => go(wayOf(rows[current]))),
      f: filterOf(rows[current]) && (() => go(filterOf(rows[current]))),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  show();
  if (rows.length) move(Math.max(options.chosen ?? 0, 0), false);
  const head = h("thead", h("tr", columns.map((c) => heading(c, options.isSortable, main))));
  const role = tree ? "treegrid" : "grid";
  return h("table.grid", { role, onkeydown }, head, body);
}

/** Returns the table with only these columns, in this order. */
export const narrowed = (table, ...keys) =>
  ({ ...table, columns: keys.map((key) => table.columns.find((column) => column.key === key)).filter(Boolean) });

/** Says which rows of a long table are shown, with links to the pages around them. */
function pager(table) {
  const { first } = paging();
  const [end, last] = [first + table.rows.length, Math.floor((table.row_count - 1) / PAGE) * PAGE];
  const to = (text, from) => link(text, { from: from || null });
  return table.rows.length < table.row_count && h("nav.pager", { "aria-label": "Pages" },
    h("span.faint", `Rows ${count(first + 1)} to ${count(end)} of ${count(table.row_count)}`),
    first > 0 && [to("First", 0), to("Previous", Math.max(first - PAGE, 0))],
    end < table.row_count && [to("Next", end), to("Last", last)]);
}

/** A whole page's table: sortable, with its notes, and a way to the rows that were left off. */
export function sheet(table, options = {}) {
  const { find, first } = paging();
  if (!table.rows.length && table.row_count && first)
    return h(".empty", h("p", `There are only ${count(table.row_count)} rows.`), link("Show them", { from: null }));
  if (!table.rows.length) {
    return find ? empty(`No row has "${find}".`) : empty(...table.notes);
  }
  const isTree = table.rows[0].depth !== undefined;
  return h(".sheet", { "data-scrolls": `sheet ${first}` },
    grid(table, { isSortable: !isTree, ...options }), !isTree && pager(table), notes(table.notes));
}
