"""Find where keys stand among some ascending keys, in a step or two each."""

import numpy as np

from kdstore.errors import DamagedError
from kdstore.kernels.jit.engine import kernel
from kdstore.kernels.jit.lanes import assume
from kdstore.kernels.ragged import offsets_of
from kdstore.typing import Array


@kernel
def locate(ascending: Array, starts: Array, shift: int, wanted: Array, out: Array) -> bool:
    """False if a key is not there."""
    first = ascending[0] >> shift
    for i in range(len(wanted)):
        if not ascending[0] <= wanted[i] <= ascending[-1]:
            return False
        bucket = (wanted[i] >> shift) - first
        assume(bucket >= 0)
        low, high = starts[bucket], starts[bucket + 1] - 1
        while low < high:
            middle = (low + high) >> 1
            if ascending[middle] < wanted[i]:
                low = middle + 1
            else:
                high = middle
        if ascending[low] != wanted[i]:
            return False
        out[i] = low
    return True


class Positions:
    """The high bits of a key choose a bucket, which usually holds only that key."""

    def __init__(self, ascending: Array) -> None:
        self._ascending = ascending
        self._dtype = np.int32 if len(ascending) < 2**31 else np.int64
        span = int(ascending[-1]) - int(ascending[0]) if len(ascending) else 0
        self._shift = max(span.bit_length() - len(ascending).bit_length(), 0)
        buckets = (ascending >> self._shift) - (ascending[:1] >> self._shift)
        self._starts = offsets_of(np.bincount(buckets)).astype(self._dtype)

    def of(self, keys: Array) -> Array:
        """The position of each key. Only a damaged store finds one that it has not listed."""
        out, table = np.empty(len(keys), self._dtype), (self._ascending, self._starts, self._shift)
        if len(keys) and not (len(self._ascending) and locate(2 * len(keys), *table, keys, out)):
            raise DamagedError("the points table and the index disagree. Run `kdstore check`")
        return out
