"""Finding the points whose neighbours vote for another label."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdstore.errors import require
from kdstore.kernels.engine import Array
from kdstore.learning.holdout import Examples, Units, held_out
from kdstore.learning.votes import Rule, Search, Stops, elect


@dataclass(frozen=True, eq=False)
class Suspects:
    """Points that may be labelled wrongly, by falling share and then by id. All are (n,)."""

    ids: Array
    labels: Array  # as stored
    suggested: Array  # what the neighbours vote for
    shares: Array  # the suggested label's share of that vote

    def __len__(self) -> int:
        return len(self.ids)

    def to_pandas(self) -> Any:
        """One row for each suspect."""
        return require("pandas", "pandas").DataFrame(
            {
                "id": self.ids,
                "label": self.labels,
                "suggested": self.suggested,
                "share": self.shares,
            }
        )


def find_suspects(
    search: Search, stream: Iterable[Examples], rule: Rule, classes: Array, codes: Array
) -> Suspects:
    """Examine a stream of points, in which the label code codes[i] stands for classes[i]."""
    stops = Stops.of([rule])
    no_codes = np.empty(0, np.int32)
    parts = [(np.empty(0, np.int64), no_codes, no_codes, np.empty(0))]
    for examples in stream:
        winners, shares = np.empty(len(examples.keys), np.int32), np.empty(len(examples.keys))
        for rows, voters in held_out(search, Units(), examples, rule):
            winners[rows], shares[rows] = (c[:, 0] for c in elect(voters, rule.weights, stops))
        odd = (winners >= 0) & (winners != examples.truth)
        parts.append((examples.ids[odd], examples.truth[odd], winners[odd], shares[odd]))
    ids, labels, suggested, shares = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-shares, kind="stable")
    named = np.empty(int(codes.max(initial=-1)) + 1, classes.dtype)
    named[codes] = classes
    return Suspects(ids[order], named[labels[order]], named[suggested[order]], shares[order])
