"""Finding the points whose neighbours vote for another label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kdstore.display import Columns, Tabular
from kdstore.learning.holdout import Holdout
from kdstore.learning.prediction import require_target
from kdstore.learning.source import ExampleSource, Rule, Scope
from kdstore.learning.votes import Cutoffs, majority_vote
from kdstore.typing import FloatArray, IdArray, LabelArray


@dataclass(frozen=True, eq=False)
class Suspects(Tabular):
    """Points that may be labelled wrongly, by falling share and then by id. All are (n,)."""

    ids: IdArray
    labels: LabelArray  # as stored
    suggested: LabelArray  # what the neighbours vote for
    shares: FloatArray  # the suggested label's share of that vote

    def __len__(self) -> int:
        return len(self.ids)

    def _columns(self) -> Columns:
        return {
            "id": self.ids,
            "label": self.labels,
            "suggested": self.suggested,
            "share": self.shares,
        }


def find_suspects(
    source: ExampleSource,
    rule: Rule,
    scope: Scope,
    progress: Callable[[int, int], object] | None,
) -> Suspects:
    """Examine the points in `scope`. Every labelled point votes."""
    with source.snapshot():
        require_target(source, "label")
        no_labels = source.classes[:0]
        parts = [(np.empty(0, np.int64), no_labels, no_labels, np.empty(0))]
        done, total = 0, source.count_with("label", scope.where) if progress else 0
        holdout = Holdout(source, rule, scope._replace(where=None))
        for examples, voters in holdout.neighbors(source.scan_examples(scope)):
            winners, shares = majority_vote(voters, rule.weights, Cutoffs.of([rule]))
            winners, shares = winners[:, 0], shares[:, 0]
            odd = (winners >= 0) & (winners != examples.truth)
            labels, suggested = voters.decode(examples.truth[odd]), voters.decode(winners[odd])
            parts.append((examples.ids[odd], labels, suggested, shares[odd]))
            done += len(examples.keys)
            if progress:
                progress(done, total)
    ids, labels, suggested, shares = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-shares, kind="stable")
    return Suspects(ids[order], labels[order], suggested[order], shares[order])
