// The time that the program spent in each call of the runtime.
import { paging, sheet } from "../grid.js";
import { finder, toolbar } from "../parts.js";
import { tinted } from "./kernels.js";

export async function api({ ask }) {
  const errors = (row) => (row.errors ? `${row.errors} (${row.error_names.join(", ")})` : null);
  const table = await ask("api", paging());
  const rowClass = (row) => row.errors > 0 && "failed";
  return [toolbar(finder()), sheet(table, { cells: { ...tinted, errors }, rowClass })];
}
