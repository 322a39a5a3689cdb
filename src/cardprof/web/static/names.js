// How a name is shown: a long one of C++ by its short form, and a frame with its kind.
import { h } from "./dom.js";
import { printable } from "./format.js";

const shortNames = new Map();
let [moduleKinds, kernels] = [new Map(), new Set()];

export const KINDS = { python: "Python", native: "Native", device: "Device", mark: "No code" };

/** Takes what an answer says about names. Any answer may have short ones. */
export function learnNames(answer) {
  for (const [full, brief] of answer.short_names ?? []) shortNames.set(full, brief);
  if (answer.module_kinds) [moduleKinds, kernels] = [new Map(answer.module_kinds), new Set(answer.kernels)];
}

export const short = (name) => printable(shortNames.get(name) ?? name);

/** Returns one of the keys of KINDS, for a row with a module. */
export const kindOf = (row) =>
  moduleKinds.get(row.module) ?? (row.module === "[Dynamic]" && kernels.has(row.function) ? "device" : "native");

/** Returns the tag that stands before a frame of Python or of a device. */
export function kindTag(row) {
  const text = row.module && { python: "py", device: "dev" }[kindOf(row)];
  return text && h("abbr.kind", { class: kindOf(row), title: KINDS[kindOf(row)], "data-text": text });
}

export const baseName = (path) => printable(path.slice(path.lastIndexOf("/") + 1));

/** Returns a row's file and line, as in "train.py:12". */
export const placeOf = (row) => (row.file ? baseName(row.file) + (row.line ? `:${row.line}` : "") : "");
