// Builds the prefix tree of call stacks. results/decode/call_tree.py wraps it.
//
// It asks Python nothing and shares nothing with the decoder, so it can run on another core.
#include "moves.h"
#include "table.h"

#define BUCKETS (1 << 18)
#define LINKS_A_BUCKET 5
#define FETCHED_AHEAD 16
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
    ARRAY(uint32_t) homes;      // The bucket of each added frame.
    uint32_t node_count;
    // By depth, where 0 is the root. A trail is a hash of a location and all its callers'.
    uint32_t trails[REMEMBERED_STACKS][MAX_FRAMES + 1], nodes[REMEMBERED_STACKS][MAX_FRAMES + 1];
    struct bucket buckets[BUCKETS];
};

static uint32_t new_node(struct call_tree *tree, uint32_t parent, uint32_t location) {
    if (tree->node_count == UINT32_MAX - 1) longjmp(out_of_memory, 1);
    PUSH(tree->new_nodes, (uint64_t)location << 32 | parent);
    return tree->node_count++;
}

// Returns the node of `location` under `parent`, and moves it to the front of the bucket `home`.
static uint32_t child_at(struct call_tree *tree, uint32_t home, uint32_t parent, uint32_t location) {
    struct link *links = tree->buckets[home].links, carried = links[0];
    for (int n = 1; carried.parent != parent || carried.location != location || !carried.node; n++) {
        if (n == LINKS_A_BUCKET) {
            carried = (struct link){parent, location, new_node(tree, parent, location)};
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
    free(tree->new_nodes.at), free(tree->homes.at);
    munmap(tree, sizeof *tree);
}

// Finds each added frame's bucket, so that it can be prefetched.
// A trail depends on no node's number, so all buckets are known before the first is needed.
static void find_homes(struct call_tree *tree, const struct move *moves, size_t count,
                       const uint32_t *locations) {
    uint32_t *home = tree->homes.at;
    for (const struct move *move = moves; move < moves + count; move++) {
        uint32_t *trails = tree->trails[move->stack];
        trails[0] = move->is_cut;
        for (int depth = move->kept; depth < move->kept + move->added; depth++)
            *home++ = (trails[depth + 1] = hash(trails[depth], *locations++)) % BUCKETS;
    }
}

// Writes each move's innermost node to `leaves`. Returns 0 if memory ran out.
EXPORT int cardprof_add_stacks(struct call_tree *tree, const struct move *moves, size_t count,
                               const uint32_t *locations, size_t location_count, uint32_t *leaves) {
    if (setjmp(out_of_memory)) return 0;
    REACH(tree->homes, location_count + FETCHED_AHEAD);
    find_homes(tree, moves, count, locations);
    for (size_t n = 0, frame = 0; n < count; n++) {
        uint32_t *nodes = tree->nodes[moves[n].stack], depth = moves[n].kept;
        nodes[0] = moves[n].is_cut ? CUT_NODE : ROOT_NODE;
        for (size_t end = frame + moves[n].added; frame < end; frame++, depth++) {
            __builtin_prefetch(&tree->buckets[tree->homes.at[frame + FETCHED_AHEAD]], 1);
            nodes[depth + 1] = child_at(tree, tree->homes.at[frame], nodes[depth], locations[frame]);
        }
        leaves[n] = nodes[depth];
    }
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
