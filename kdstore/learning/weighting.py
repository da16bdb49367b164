"""Class weights: what each neighbour's vote is multiplied by, for its label."""

import numpy as np

from kdstore.kernels.ragged import runs
from kdstore.learning.source import NeighborSource, Scope, Voters
from kdstore.typing import Array, ClassWeight


def weighted(
    source: NeighborSource, voters: Voters, class_weight: ClassWeight, scope: Scope
) -> Voters:
    """The voters of the queries in `scope`, with their factors."""
    if class_weight is None or scope.target != "label" or not len(voters.targets):
        return voters
    by_code = np.zeros(int(voters.targets.max()) + 1)

    def look_up(codes: Array, asked: Scope) -> Array:
        present = np.flatnonzero(np.bincount(codes))
        labels = voters.decode(present).tolist()
        if isinstance(class_weight, str):
            sizes = source.class_sizes(asked)
            by_code[present] = [1 / sizes[label] for label in labels]
        else:
            largest = max([1.0, *class_weight.values()])  # so that no sum of votes overflows
            by_code[present] = [class_weight.get(label, 1.0) / largest for label in labels]
        return by_code[codes]

    if scope.match is None or not isinstance(class_weight, str):
        return voters._replace(factors=look_up(voters.targets, scope))
    factors, counts = np.empty(len(voters.targets)), np.diff(voters.offsets)
    for rows in scope.alike():  # which points may vote differs from query to query
        places = runs(voters.offsets[rows], counts[rows])
        if len(places):
            first = slice(rows[0], rows[0] + 1)
            factors[places] = look_up(voters.targets[places], scope.of_queries(first))
    return voters._replace(factors=factors)
