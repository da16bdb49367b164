"""Connected components, by union and find. A component is known by its smallest member."""

import numpy as np

from kdstore.kernels.collect import KernelOptions, SearchWorkspace
from kdstore.kernels.distance import MetricParams, box_rdist, rdist_limit
from kdstore.kernels.jit.engine import helper, kernel
from kdstore.kernels.layout import Arena, first_place, next_after, next_in_preorder
from kdstore.kernels.search import score
from kdstore.typing import Array


@helper
def find(parents: Array, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@helper
def union(parents: Array, root: int, item: int) -> int:
    """Join an item's component to the one that `root` names. Returns the name of both."""
    other = find(parents, item)
    parents[max(root, other)] = min(root, other)
    return min(root, other)


@kernel
def link_lists(parents: Array, items: Array, counts: Array, others: Array) -> None:
    start = 0
    for i in range(len(items)):
        root = find(parents, int(items[i]))
        for at in range(start, start + counts[i]):
            root = union(parents, root, int(others[at]))
        start += counts[i]


@helper
def is_inside(arena: Arena, slot: int, root: int, parents: Array, members: Array) -> bool:
    """Whether all of a subtree is known to be in one component, which `root` names.

    `members` has, for each slot that was found to be in one component, a member of that; else -1.
    """
    if members[slot] >= 0:
        return find(parents, members[slot]) == root
    node, base = arena.nodes[slot], first_place(arena, slot)
    for child in range(node.child, node.child + (2 if node.axis >= 0 else 0)):
        is_empty = arena.nodes[child].count == 0
        if not (is_empty or (members[child] >= 0 and find(parents, members[child]) == root)):
            return False
    for place in range(base, base + node.count):
        if find(parents, arena.ids[place]) != root:
            return False
    members[slot] = root
    return True


@kernel
def link_within(
    arena: Arena,
    trees: Array,
    queries: Array,
    items: Array,
    limit: float,
    params: MetricParams | None,
    workspace: SearchWorkspace,
    parents: Array,
    members: Array,
) -> None:
    """Join `items[i]` to every point of the tree `trees[i]` within `limit` of `queries[i]`.

    The trees are freshly built, and their ids are items. A subtree that is in the query's component
    already is skipped, so the work does not grow with the number of pairs.
    """
    every = KernelOptions(2 * arena.width, 0)  # a k that no node can fill keeps all within reach
    reach = rdist_limit(limit, params)
    for i in range(len(queries)):
        query, slot, root = queries[i], trees[i], find(parents, int(items[i]))
        while slot >= 0:
            is_far = box_rdist(arena.boxes[slot], query, params) > reach
            if is_far or is_inside(arena, slot, root, parents, members):
                slot = next_after(arena, slot, trees[i])
                continue
            size, _ = score(arena, slot, query, params, None, every, workspace, 0, limit, None)
            for hit in range(size):
                root = union(parents, root, arena.ids[workspace.places[hit]])
            slot = next_in_preorder(arena, slot, trees[i])


@kernel
def flatten(parents: Array) -> None:
    for item in range(len(parents)):  # a parent is smaller, so it has had its turn
        parents[item] = parents[parents[item]]


class Components:
    """The numbers below `size`, each alone at first."""

    def __init__(self, size: int) -> None:
        self.parents = np.arange(size)

    def link(self, items: Array, counts: Array, others: Array) -> None:
        """Join `items[i]` to the next `counts[i]` of `others`."""
        link_lists(4 * (len(items) + len(others)), self.parents, items, counts, others)

    def roots(self) -> Array:
        """The component of each number."""
        flatten(len(self.parents), self.parents)
        return self.parents.copy()
