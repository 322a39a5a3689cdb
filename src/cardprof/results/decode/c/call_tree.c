// Builds the prefix tree of call stacks. results/decode/call_tree.py wraps it.
//
// It asks Python nothing and shares nothing with the decoder, so it can run on another core.
#include "moves.h"
#include "table.h"

#define BUCKET_BITS 18
#define BUCKETS (1 << BUCKET_BITS)
#define LINKS_A_BUCKET 5
#define RECENT_NODES (1 << 19)
#define FETCHED_BEYOND 4
#define SHARED_DEPTHS 128

enum { ROOT_NODE, CUT_NODE };

// The nodes that were used lately, the latest first. One that has dropped out is simply made again,
// so the tree can go to disk as it grows, and memory stays flat.
struct bucket {
    _Alignas(64) struct link {
        uint32_t parent, location, node;
    } links[LINKS_A_BUCKET];
};

struct call_tree {
    ARRAY(uint64_t) new_nodes;  // Each is location << 32 | parent.
    uint32_t node_count;
    // By depth, where 0 is the root. A trail is a hash of a location and all its callers'.
    uint32_t trails[REMEMBERED_STACKS][MAX_FRAMES + 1], nodes[REMEMBERED_STACKS][MAX_FRAMES + 1];
    struct bucket buckets[BUCKETS];
    // The latest nodes, by their numbers. A new branch's nodes are made one after another, and most
    // are never used again. So only its first enters a bucket at once. The others are found here,
    // just after their parents, and enter one then.
    uint64_t recent[RECENT_NODES];
};

ALWAYS_INLINE uint32_t new_node(struct call_tree *tree, uint32_t parent, uint32_t location) {
    if (tree->node_count == UINT32_MAX - 1) longjmp(out_of_memory, 1);
    uint64_t node = tree->recent[tree->node_count % RECENT_NODES] = (uint64_t)location << 32 | parent;
    PUSH(tree->new_nodes, node);
    return tree->node_count++;
}

// Returns the node that was made just after `parent` if it is that child, or else a new one.
static uint32_t recent_or_new(struct call_tree *tree, uint32_t parent, uint32_t location) {
    uint32_t next = parent + 1;
    if (next < tree->node_count && tree->node_count - next <= RECENT_NODES &&
        tree->recent[next % RECENT_NODES] == ((uint64_t)location << 32 | parent))
        return next;
    return new_node(tree, parent, location);
}

// Returns the node of `location` under `parent`, and moves it to the front of the bucket `home`.
ALWAYS_INLINE uint32_t child_at(struct call_tree *tree, uint32_t home, uint32_t parent, uint32_t location) {
    struct link *links = tree->buckets[home].links, carried = links[0];
    for (int n = 1; carried.parent != parent || carried.location != location || !carried.node; n++) {
        if (n == LINKS_A_BUCKET) {
            carried = (struct link){parent, location, recent_or_new(tree, parent, location)};
        } else {
            struct link next = links[n];
            links[n] = carried, carried = next;
        }
    }
    links[0] = carried;
    return carried.node;
}

EXPORT struct call_tree *cardprof_new_tree(void) {
    struct call_tree *volatile tree = zeroed_pages(sizeof *tree);
    if (!tree || setjmp(out_of_memory)) return NULL;
    new_node(tree, ROOT_NODE, NO_LABEL);
    new_node(tree, ROOT_NODE, CUT_LOCATION);
    return with_large_pages(tree, sizeof *tree);
}

EXPORT void cardprof_free_tree(struct call_tree *tree) {
    free(tree->new_nodes.at);
    munmap(tree, sizeof *tree);
}

// Returns a frame's trail. It depends on no node's number, so its bucket can be fetched ahead.
static inline uint32_t trail_of(uint32_t callers, uint32_t location) {
    return ((uint64_t)location << 32 | callers) * 0x9E3779B97F4A7C15ull >> 32;
}

static inline uint32_t home_of(uint32_t trail) { return trail >> (32 - BUCKET_BITS); }

// Notes the trails of a move's frames, and prefetches the buckets of the first `fetched`.
ALWAYS_INLINE void prepare(struct call_tree *tree, struct move move, const uint32_t *locations,
                           uint32_t fetched, uint32_t *homes) {
    uint32_t *trails = tree->trails[move.stack];
    trails[0] = move.is_cut;
    for (uint32_t i = 0, trail = trails[move.kept]; i < move.added; i++) {
        trails[move.kept + i + 1] = trail = trail_of(trail, locations[i]);
        homes[i] = home_of(trail);
        if (i < fetched) __builtin_prefetch(&tree->buckets[homes[i]], 1);
    }
}

// It stands apart, because a function that calls setjmp keeps its variables out of registers.
__attribute__((noinline)) static void add_stacks(struct call_tree *tree, const struct move *moves,
                                                 size_t count, const uint32_t *locations,
                                                 uint32_t *leaves) {
    uint32_t homes[2][MAX_FRAMES];  // Of this move's frames and the next's, by turns.
    uint32_t searched = 0;          // How many buckets the latest move needed.
    if (count) prepare(tree, moves[0], locations, 0, homes[0]);
    for (size_t n = 0; n < count; n++) {
        struct move move = moves[n];
        if (n + 1 < count)
            prepare(tree, moves[n + 1], locations + move.added, searched + FETCHED_BEYOND,
                    homes[(n + 1) % 2]);
        tree->nodes[move.stack][0] = move.is_cut ? CUT_NODE : ROOT_NODE;
        uint32_t *nodes = tree->nodes[move.stack] + move.kept, node = *nodes, i = 0;
        for (uint32_t first_new = tree->node_count; i < move.added && node < first_new; i++)
            nodes[i + 1] = node = child_at(tree, homes[n % 2][i], node, locations[i]);
        for (searched = i; i < move.added; i++)  // A new node has no children to look for.
            nodes[i + 1] = node = new_node(tree, node, locations[i]);
        leaves[n] = node, locations += move.added;
    }
}

// Writes each move's innermost node to `leaves`. Returns 0 if memory ran out.
EXPORT int cardprof_add_stacks(struct call_tree *tree, const struct move *moves, size_t count,
                               const uint32_t *locations, uint32_t *leaves) {
    if (setjmp(out_of_memory)) return 0;
    add_stacks(tree, moves, count, locations, leaves);
    return 1;
}

// Continues each stack in `nodes` by the locations from bounds[n] to bounds[n + 1], outermost
// first, and replaces its node by the new innermost one. Returns 0 if memory ran out.
EXPORT int cardprof_extend_stacks(struct call_tree *tree, uint32_t *nodes, size_t count,
                                  const uint64_t *bounds, const uint32_t *locations) {
    if (setjmp(out_of_memory)) return 0;
    // The latest link at each depth, which stacks in a sorted order mostly share.
    struct link path[SHARED_DEPTHS] = {0};
    for (size_t n = 0; n < count; n++)
        for (size_t frame = bounds[n]; frame < bounds[n + 1]; frame++) {
            struct link *link = &path[(frame - bounds[n]) % SHARED_DEPTHS];
            uint32_t parent = nodes[n], location = locations[frame];
            if (!link->node || link->parent != parent || link->location != location) {
                uint32_t home = hash(parent, location) % BUCKETS;
                *link = (struct link){parent, location, child_at(tree, home, parent, location)};
            }
            nodes[n] = link->node;
        }
    return 1;
}

// Returns the nodes that were made since the last call.
EXPORT const uint64_t *cardprof_take_nodes(struct call_tree *tree, size_t *count) {
    *count = tree->new_nodes.size;
    tree->new_nodes.size = 0;
    return tree->new_nodes.at;
}
