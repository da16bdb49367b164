"""Go through a whole tree, in bounded memory, and report the rules that it breaks."""

from collections.abc import Callable

import numpy as np

from kdstore.kernels import audit
from kdstore.kernels.layout import PointBatch
from kdstore.tree.cache import Cache

FAULTS = {
    audit.SUMMARY: "has a box, weight or smallest id that is not that of its points",
    audit.ORDER: "holds a point that belongs on the other side of a split",
    audit.SPANS: "has spans that leave out some of its points",
    audit.BALANCE: "is out of balance",
}
MAX_PROBLEMS = 20  # problems reported from one piece


def problems(cache: Cache, see: Callable[[PointBatch], None]) -> list[str]:
    """Audit a tree, showing `see` every point. This corrects the cache, so use a fresh one."""
    pieces, above = cache.partition()
    found, rows = [], 0
    for slot in pieces + above[::-1]:
        whole = slot not in above
        if whole:
            cache.make_room(cache.piece, pieces)
        see(cache.gather(slot) if whole else cache.own_points([slot]))
        faults = np.zeros(len(cache.arena.nodes), np.uint8)
        rows += audit.audit(8 * cache.work(cache.weight(slot)), cache.arena, slot, whole, faults)
        for bad in cache.marked(faults)[:MAX_PROBLEMS]:
            row = cache.arena.node_meta[bad].row
            found += [f"node {row} {what}" for bit, what in FAULTS.items() if faults[bad] & bit]
    if (stored := cache.table.count()[0]) != rows:
        found.append(f"the nodes table has {stored:,} rows, but the tree reaches {rows:,}")
    return found
