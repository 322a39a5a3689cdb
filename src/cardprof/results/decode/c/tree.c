// The passes over a prefix tree that numpy cannot vectorise. results/index/stacks.py wraps them.
//
// Each costs by the stacks that it is given, not by the size of the tree.
#include "table.h"

// A node of label n stands for the labels chains[starts[n]..starts[n + 1]], outermost first.
struct labelled {
    const uint64_t *nodes;
    const uint32_t *starts, *chains;
    size_t node_count, label_count;
};

// Stacks, by their innermost nodes. Those of one group stand together.
struct stacks {
    const uint32_t *groups, *leaves;
    size_t count;
};

// Each thread's working memory is static, because it must survive the jump.
#define RELEASE(array) (free((array).at), memset(&(array), 0, sizeof(array)))

static __thread ARRAY(uint32_t) pending;  // Nodes on the way up, to be visited on the way down.

EXPORT void cardprof_free(void *memory) { free(memory); }

// Relabels the stacks, merging the nodes that become alike, and writes their new nodes to `leaves`.
// If they have groups, each starts with a node labelled label_count + group.
// Returns the new tree's nodes, or NULL if memory ran out.
EXPORT uint64_t *cardprof_relabel(const struct labelled *old, const struct stacks *stacks,
                                  int merges_runs, uint32_t *leaves, size_t *new_count) {
    static __thread struct table tree;
    struct renamed {
        uint32_t root, node;  // The root plus one.
    } *const renamed = calloc(old->node_count, sizeof *renamed);
    tree = (struct table){0};
    if (!renamed) return NULL;
    if (setjmp(out_of_memory)) return free(renamed), RELEASE(pending), free_table(&tree), NULL;
    child_of(&tree, 0, NO_LABEL);
    for (size_t n = 0; n < stacks->count; n++) {
        uint32_t root = stacks->groups ? child_of(&tree, 0, old->label_count + stacks->groups[n]) : 0;
        uint32_t node = stacks->leaves[n];
        for (; node && renamed[node].root != root + 1; node = old->nodes[node]) PUSH(pending, node);
        uint32_t at = node ? renamed[node].node : root;
        while (pending.size) {
            node = pending.at[--pending.size];
            uint32_t label = old->nodes[node] >> 32;
            for (uint32_t i = old->starts[label]; i < old->starts[label + 1]; i++)
                if (!merges_runs || tree.keys.at[at] >> 32 != old->chains[i])
                    at = child_of(&tree, at, old->chains[i]);
            renamed[node] = (struct renamed){root + 1, at};
        }
        leaves[n] = at;
    }
    free(renamed), RELEASE(pending), free(tree.slots);
    *new_count = tree.keys.size;
    return tree.keys.at;
}

// Turns each node's weight into that of its whole branch.
EXPORT void cardprof_add_up(const uint64_t *nodes, size_t count, double *weights) {
    for (size_t node = count; node-- > 1;) weights[(uint32_t)nodes[node]] += weights[node];
}

struct sum {
    uint32_t group, label;
    double count, weight, total;
};

// What one label has gathered in the present group.
struct account {
    double count, weight, total;
    uint32_t is_open, is_listed;
};

// One frame of the present stack.
struct step {
    uint32_t node, open_before;
};

struct walk {
    ARRAY(struct sum) sums;
    ARRAY(struct account) accounts;  // By label.
    ARRAY(uint32_t) open;  // The labels in the current stack, each once.
    ARRAY(struct step) path;
    ARRAY(uint32_t) pending;
    double passed;  // The weight of all stacks so far. A label's total is what passes while it is open.
};

static void close_labels(struct walk *walk, size_t kept) {
    while (walk->open.size > kept) {
        struct account *account = &walk->accounts.at[walk->open.at[--walk->open.size]];
        account->total += walk->passed, account->is_open = 0;
    }
}

// Makes this stack the present one. It visits only the frames that differ from the one before.
static void move_to(struct walk *walk, const struct labelled *tree, uint32_t group, uint32_t node) {
    size_t depth = walk->path.size;
    // A parent precedes its children, so the path is sorted, and the two meet as in a merge.
    for (uint32_t top; (top = depth ? walk->path.at[depth - 1].node : 0) != node;) {
        if (top > node) {
            depth--;
        } else {
            PUSH(walk->pending, node);
            node = tree->nodes[node];
        }
    }
    if (depth < walk->path.size) close_labels(walk, walk->path.at[depth].open_before);
    walk->path.size = depth;
    while (walk->pending.size) {
        node = walk->pending.at[--walk->pending.size];
        PUSH(walk->path, (struct step){node, walk->open.size});
        uint32_t old_label = tree->nodes[node] >> 32;
        for (uint32_t i = tree->starts[old_label]; i < tree->starts[old_label + 1]; i++) {
            uint32_t label = tree->chains[i];
            struct account *account = &walk->accounts.at[label];
            if (account->is_open) continue;
            if (!account->is_listed) PUSH(walk->sums, (struct sum){.group = group, .label = label});
            PUSH(walk->open, label);
            account->total -= walk->passed, account->is_open = account->is_listed = 1;
        }
    }
}

static void end_group(struct walk *walk, size_t first_sum) {
    close_labels(walk, 0);
    walk->path.size = 0, walk->passed = 0;
    for (struct sum *sum = walk->sums.at + first_sum; sum < walk->sums.at + walk->sums.size; sum++) {
        struct account *account = &walk->accounts.at[sum->label];
        sum->count = account->count, sum->weight = account->weight, sum->total = account->total;
        *account = (struct account){0};
    }
}

// For each group and label: the count and weight of the stacks that end in the label, and the
// weight of those that have it anywhere, however often. Returns NULL if memory ran out.
EXPORT struct sum *cardprof_sums(const struct labelled *tree, const struct stacks *stacks,
                                 const uint32_t *counts, const uint64_t *weights, size_t *sum_count) {
    struct walk *const walk = calloc(1, sizeof *walk);
    if (!walk) return NULL;
    if (setjmp(out_of_memory)) {
        RELEASE(walk->sums);
    } else {
        REACH(walk->accounts, tree->label_count);
        REACH(walk->sums, 0);
        walk->sums.size = 0;
        for (size_t n = 0, first_sum = 0; n < stacks->count; n++) {
            if (n + 8 < stacks->count) __builtin_prefetch(&tree->nodes[stacks->leaves[n + 8]]);
            move_to(walk, tree, stacks->groups[n], stacks->leaves[n]);
            if (stacks->leaves[n]) {
                uint32_t old_label = tree->nodes[stacks->leaves[n]] >> 32;
                uint32_t innermost = tree->chains[tree->starts[old_label + 1] - 1];
                struct account *account = &walk->accounts.at[innermost];
                account->count += counts[n], account->weight += weights[n];
                walk->passed += weights[n];
            }
            if (n + 1 == stacks->count || stacks->groups[n + 1] != stacks->groups[n])
                end_group(walk, first_sum), first_sum = walk->sums.size;
        }
    }
    struct sum *sums = walk->sums.at;
    *sum_count = walk->sums.size;
    free(walk->accounts.at), free(walk->open.at), free(walk->path.at), free(walk->pending.at);
    free(walk);
    return sums;
}
