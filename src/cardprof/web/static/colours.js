// A name has the same colour in every view. The stylesheet holds the colours of both themes.

const CATEGORIES = ["kernels", "application", "runtime", "Linux", "scheduler", "maths library",
  "JIT compiler"];

/** Hands out the colours in turn, so that the first ten names all differ. */
function dealer(order, fixed = []) {
  const dealt = new Map(fixed);
  return (name) => {
    if (!dealt.has(name)) dealt.set(name, order[(dealt.size - fixed.length) % order.length]);
    return `--tint-${dealt.get(name)}`;
  };
}

export const tintOfName = dealer([0, 4, 1, 2, 6, 8, 5, 7, 9, 3]);
export const tintOfModule =
  dealer([1, 2, 6, 4, 5, 7, 8, 9], [["[Dynamic]", 0], ["vmlinux", 3], ["[cut stack]", "none"]]);

export const tintOfCategory = (name) =>
  CATEGORIES.includes(name) ? `--tint-${CATEGORIES.indexOf(name)}` : "--tint-none";

const tintOfStall = dealer([1, 0, 2, 4, 6, 3, 5, 8, 7, 9]);

/** For what splits the samples: a CPU's `category`, or a GPU's `stall`. */
export const tintOfPart = (key, name) => (key === "stall" ? tintOfStall : tintOfCategory)(name);

/** Gives the present value of a variable such as `--tint-3`, for a canvas. */
export function palette() {
  const style = getComputedStyle(document.documentElement);
  const known = {};
  return (name) => (known[name] ??= style.getPropertyValue(name));
}
