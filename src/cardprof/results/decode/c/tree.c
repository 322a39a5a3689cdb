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

#define FETCHED_STACKS 32
#define KNOWN_DEPTHS 1024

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
    ARRAY(uint32_t) open;  // The labels in the current stack, each once. It has room for all.
    ARRAY(struct step) path;
    ARRAY(uint32_t) pending;
    double passed;  // The weight of all stacks so far. A label's total is what passes while it is open.
    uint32_t depths[KNOWN_DEPTHS];  // By the low bits of a node: where it may be in the path.
};

static void close_labels(struct walk *walk, size_t kept) {
    const double passed = walk->passed;
    for (size_t n = kept; n < walk->open.size; n++) {
        struct account *account = &walk->accounts.at[walk->open.at[n]];
        account->total += passed, account->is_open = 0;
    }
    walk->open.size = kept;
}

// Lists the nodes from `node` up to one that is in the path, and cuts the path after that one.
// Returns their number. If `depths` has forgotten a node, the climb only goes a little further.
static size_t climb(struct walk *walk, const uint64_t *nodes, uint32_t node) {
    size_t count = 0, kept = 0;
    for (; node; node = nodes[node]) {
        uint32_t depth = walk->depths[node % KNOWN_DEPTHS];
        if ((depth < walk->path.size) & (walk->path.at[depth].node == node)) {
            kept = depth + 1;
            break;
        }
        REACH(walk->pending, count);
        walk->pending.at[count++] = node;
    }
    if (kept < walk->path.size) close_labels(walk, walk->path.at[kept].open_before);
    walk->path.size = kept;
    return count;
}

// Makes this stack the present one. It visits only the frames that differ from the one before, and
// returns their number.
static size_t move_to(struct walk *walk, struct labelled tree, uint32_t group, uint32_t leaf) {
    const size_t count = climb(walk, tree.nodes, leaf), kept = walk->path.size;
    if (kept + count > walk->path.room) REACH(walk->path, kept + count);
    const double passed[] = {walk->passed, 0};  // By is_open, since no branch could predict that.
    size_t open = walk->open.size;
    for (size_t depth = kept, left = count; left; depth++) {
        uint32_t node = walk->pending.at[--left], old_label = tree.nodes[node] >> 32;
        walk->path.at[depth] = (struct step){node, open};
        walk->depths[node % KNOWN_DEPTHS] = depth;
        for (uint32_t i = tree.starts[old_label], end = tree.starts[old_label + 1]; i < end; i++) {
            uint32_t label = tree.chains[i];
            struct account *account = &walk->accounts.at[label];
            if (!account->is_listed) {
                PUSH(walk->sums, (struct sum){.group = group, .label = label});
                account->is_listed = 1;
            }
            uint32_t was_open = account->is_open;
            walk->open.at[open] = label, open += !was_open;
            account->total -= passed[was_open], account->is_open = 1;
        }
    }
    walk->path.size = kept + count, walk->open.size = open;
    return count;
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

// Climbs some steps from each of the next few leaves, side by side, to bring their nodes into the
// cache. A climb by itself would wait for memory at each step.
static void fetch_stacks(const struct labelled *tree, const uint32_t *leaves, size_t steps) {
    const volatile uint64_t *nodes = tree->nodes;
    uint32_t reached[FETCHED_STACKS];
    memcpy(reached, leaves, sizeof reached);
    while (steps--)
        for (int n = 0; n < FETCHED_STACKS; n++)
            if (reached[n]) reached[n] = nodes[reached[n]];
}

// It stands apart, because a function that calls setjmp keeps its variables out of registers.
__attribute__((noinline)) static void add_stacks(struct walk *walk, const struct labelled *tree,
                                                 const struct stacks *stacks, const uint32_t *counts,
                                                 const uint64_t *weights) {
    REACH(walk->accounts, tree->label_count);
    REACH(walk->open, tree->label_count);
    REACH(walk->sums, 0);
    REACH(walk->path, 0);
    walk->open.size = walk->sums.size = walk->path.size = 0;
    for (size_t n = 0, first_sum = 0, steps = 0; n < stacks->count; n++) {
        if (n % FETCHED_STACKS == 0 && n + FETCHED_STACKS <= stacks->count)
            fetch_stacks(tree, stacks->leaves + n, steps / FETCHED_STACKS + 1), steps = 0;
        steps += move_to(walk, *tree, stacks->groups[n], stacks->leaves[n]);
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

// For each group and label: the count and weight of the stacks that end in the label, and the
// weight of those that have it anywhere, however often. Returns NULL if memory ran out.
EXPORT struct sum *cardprof_sums(const struct labelled *tree, const struct stacks *stacks,
                                 const uint32_t *counts, const uint64_t *weights, size_t *sum_count) {
    struct walk *const walk = calloc(1, sizeof *walk);
    if (!walk) return NULL;
    if (setjmp(out_of_memory)) {
        RELEASE(walk->sums);
    } else {
        add_stacks(walk, tree, stacks, counts, weights);
    }
    struct sum *sums = walk->sums.at;
    *sum_count = walk->sums.size;
    free(walk->accounts.at), free(walk->open.at), free(walk->path.at), free(walk->pending.at);
    free(walk);
    return sums;
}
