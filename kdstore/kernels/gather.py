"""Copy the points of a subtree out of the tree: all of them, or those that match."""

from kdstore.kernels.jit.engine import kernel
from kdstore.kernels.jit.lanes import count_bits, lowest_bit
from kdstore.kernels.layout import STUB, Arena, PointBatch, first_place, next_after, take
from kdstore.kernels.predicate import Predicate, matches, may_match


@kernel
def gather(arena: Arena, root: int, predicate: Predicate | None, out: PointBatch) -> int:
    """Count the points and ask for stubs that may hold more. Fills `out`, unless it is empty."""
    size, slot = 0, root
    while slot >= 0:
        node = arena.nodes[slot]
        if node.axis == STUB:
            arena.wanted[slot] = True
        elif may_match(arena, slot, predicate):
            for base in range(0, node.count, 64):
                count = min(node.count - base, 64)
                mask = ~(-2 << (count - 1))
                if predicate is not None:
                    mask = matches(arena, first_place(arena, slot) + base, count, predicate)
                if not len(out.ids):
                    size += count_bits(mask)
                    continue
                while mask:
                    take(arena, slot, base + lowest_bit(mask), out, size)
                    mask &= mask - 1
                    size += 1
            if node.axis >= 0:
                slot = node.child
                continue
        slot = next_after(arena, slot, root)
    return size
