// A name has the same colour in every view. The stylesheet holds the colours of both themes.

const CATEGORIES = ["kernels", "application", "runtime", "Linux", "scheduler", "maths library",
  "JIT compiler", "spinning", "communication"];
const KIND_TINTS = { python: 6, native: 1, device: 0, mark: "none" };

/** Returns a function that gives each new name the next colour of `order`. */
function colourCycle(order, fixed = []) {
  const assigned = new Map(fixed);
  return (name) => {
    if (!assigned.has(name)) assigned.set(name, order[(assigned.size - fixed.length) % order.length]);
    return `--tint-${assigned.get(name)}`;
  };
}

export const tintOfName = colourCycle([0, 4, 1, 2, 6, 8, 5, 7, 9, 3]);
export const tintOfModule =
  colourCycle([1, 2, 6, 4, 5, 7, 8, 9], [["[Dynamic]", 0], ["vmlinux", 3], ["[cut stack]", "none"]]);

export const tintOfKind = (kind) => `--tint-${KIND_TINTS[kind]}`;

export const tintOfCategory = (name) =>
  CATEGORIES.includes(name) ? `--tint-${CATEGORIES.indexOf(name)}` : "--tint-none";

const tintOfStall = colourCycle([1, 0, 2, 4, 6, 3, 5, 8, 7, 9]);

/** Returns the colour of a part of the samples. `key` is a CPU's `category`, or a GPU's `stall`. */
export const tintOfPart = (key, name) => (key === "stall" ? tintOfStall : tintOfCategory)(name);

/**
 * Returns a function that says, for one name after another, whether to draw it paler.
 *
 * There are more names than colours, and neighbours of one colour would look like one thing.
 */
export function neighbours() {
  let [lastName, wasPale] = [null, false];
  return (name) => {
    if (name !== lastName) wasPale = lastName !== null && !wasPale && tintOfName(name) === tintOfName(lastName);
    lastName = name;
    return wasPale;
  };
}

/** Returns a function that gives the value of a CSS variable such as `--tint-3`, for a canvas. */
export function palette() {
  const style = getComputedStyle(document.documentElement);
  const known = {};
  return (name) => (known[name] ??= style.getPropertyValue(name));
}
