// The two passes over a prefix tree that numpy cannot vectorise. results/stacks.py wraps them.
#include "table.h"

EXPORT void cardprof_free(void *memory) { free(memory); }

// Relabels a tree, merging the nodes that become alike. Label n becomes the chain of labels
// chains[starts[n]..starts[n + 1]], outermost first. On entry `renamed` is non-zero for the nodes
// of interest; on return it holds their new numbers. Returns the new tree's nodes, or NULL.
EXPORT uint64_t *cardprof_relabel(const uint64_t *nodes, size_t count, const uint32_t *starts,
                                  const uint32_t *chains, uint32_t *renamed, size_t *new_count) {
    static __thread struct table tree;  // Not automatic, because it must survive the jump.
    tree = (struct table){0};
    if (setjmp(out_of_memory)) return free_table(&tree), NULL;
    child_of(&tree, 0, NO_LABEL);
    for (size_t node = count; node-- > 1;)
        if (renamed[node]) renamed[(uint32_t)nodes[node]] = 1;
    renamed[0] = 0;
    for (size_t node = 1; node < count; node++) {
        if (!renamed[node]) continue;
        uint32_t label = nodes[node] >> 32, at = renamed[(uint32_t)nodes[node]];
        for (uint32_t i = starts[label]; i < starts[label + 1]; i++) at = child_of(&tree, at, chains[i]);
        renamed[node] = at;
    }
    free(tree.slots);
    *new_count = tree.keys.size;
    return tree.keys.at;
}

struct total {
    uint32_t group, label;
    double weight;
};

struct sighting {
    uint32_t row, stack;  // Each plus one.
};

// For each group and label, the weight of the group's stacks that contain the label, however often.
// The stacks are given by their innermost nodes, sorted by group. Returns NULL if memory ran out.
EXPORT struct total *cardprof_totals(const uint64_t *nodes, size_t label_count,
                                     const uint32_t *groups, const uint32_t *leaves,
                                     const double *weights, size_t count, size_t *row_count) {
    static __thread ARRAY(struct total) rows;
    static __thread ARRAY(struct sighting) seen;  // By label.
    memset(&rows, 0, sizeof rows), memset(&seen, 0, sizeof seen);
    if (setjmp(out_of_memory)) return free(rows.at), free(seen.at), NULL;
    REACH(seen, label_count);
    REACH(rows, 0);
    rows.size = 0;
    struct sighting *last = seen.at;
    for (size_t stack = 0, first_row = 0; stack < count; stack++) {
        if (stack && groups[stack] != groups[stack - 1]) first_row = rows.size;
        for (uint32_t node = leaves[stack]; node; node = nodes[node]) {
            uint32_t label = nodes[node] >> 32;
            if (last[label].stack == stack + 1) continue;
            last[label].stack = stack + 1;
            if (last[label].row <= first_row) {
                size_t row = rows.size;
                REACH(rows, row);
                rows.at[row] = (struct total){groups[stack], label, 0};
                last[label].row = row + 1;
            }
            rows.at[last[label].row - 1].weight += weights[stack];
        }
    }
    free(seen.at);
    *row_count = rows.size;
    return rows.at;
}
