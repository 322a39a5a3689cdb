// The table of what the host did while a device was idle.
import { grid, narrowed } from "./grid.js";
import { caveats, empty } from "./parts.js";
import { codeCells, sourceOf } from "./rows.js";

export const idleCauses = (table) => (table.rows.length
  ? [grid(narrowed(table, "doing", "function", "file", "ns", "share"), { first: "doing", cells: codeCells, open: sourceOf }),
    caveats(table)]
  : empty(...table.notes));
