// The shape of a tree whose rows come depth first, each with its `depth`.

const [BRANCH_STEP, CHAIN_STEP] = [12, 3]; // In pixels.

/** Returns, for each row, its parent's number, how many children it has, and its indent. */
export function shapeOf(rows) {
  const path = [];
  const nodes = rows.map((row, at) => {
    path[row.depth] = at;
    return { parent: row.depth ? path[row.depth - 1] : -1, children: 0, indent: 0 };
  });
  for (const { parent } of nodes) if (parent >= 0) nodes[parent].children++;
  // An only child moves just a little, or a deep stack would push the names out of sight.
  for (const node of nodes) {
    const parent = nodes[node.parent];
    if (parent) node.indent = parent.indent + (parent.children > 1 ? BRANCH_STEP : CHAIN_STEP);
  }
  return nodes;
}

/** Returns the rows that `isFound`, with those above and below them, and marks those above. */
export function pruned(rows, isFound) {
  const nodes = shapeOf(rows);
  const [leads, isBelow] = [new Set(), []];
  rows.forEach((row, at) => {
    isBelow[at] = isFound(row) || Boolean(isBelow[nodes[at].parent]);
    if (!isFound(row)) return;
    for (let above = nodes[at].parent; above >= 0 && !leads.has(above); above = nodes[above].parent) leads.add(above);
  });
  return rows.map((row, at) => ({ ...row, is_open: leads.has(at) })).filter((row, at) => row.is_open || isBelow[at]);
}
