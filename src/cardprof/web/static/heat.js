// A heat map: a table whose cells are links, and are the hotter the higher their level.
import { h } from "./dom.js";
import { href } from "./state.js";

const MOST_WITH_TEXT = 16; // Columns. With more, a cell has only its colour and its tooltip.

/**
 * Returns a heat map. `rows` and `columns` are its headings.
 *
 * `cellAt(row, column)` takes their numbers. It gives nothing, or a cell's `text`, its `title`, its
 * `level` from 0 to 1, and the `changes` to the address that it leads to.
 */
export function heatMap(title, corner, rows, columns, cellAt) {
  const isWide = columns.length > MOST_WITH_TEXT;
  function cell({ text, title: tip, level = 0, changes, isChosen } = {}) {
    const shown = isWide ? "" : text;
    const attributes = { href: changes && href(changes), "aria-label": tip, "aria-current": isChosen && "true" };
    return h("td", { title: tip, style: { "--heat-level": level } }, changes ? h("a", attributes, shown) : shown);
  }
  const heading = (text, at) => h("th", { scope: "col" }, (!isWide || at % 8 === 0) && h("span", text));
  return h("table.heat", { "aria-label": title, class: isWide && "wide" },
    h("thead", h("tr", h("th.faint", corner), columns.map(heading))),
    h("tbody", rows.map((text, row) =>
      h("tr", h("th", { scope: "row" }, text), columns.map((_, column) => cell(cellAt(row, column)))))));
}
