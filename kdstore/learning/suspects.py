"""Finding the points whose labels are likely to be wrong.

Being outvoted is weak evidence: most of a rare class is. So, as in confident learning (Northcutt,
Jiang and Chuang, 2021), a vote is judged by how the two classes in it usually fare. A point's
*lead* is its own label's share of the vote, less that of the strongest other label, its *rival*.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kdstore.display import Columns, Tabular
from kdstore.learning.holdout import Holdout
from kdstore.learning.prediction import require_target
from kdstore.learning.source import Examples, ExampleSource, Rule, Scope, Voters
from kdstore.learning.votes import Cutoffs, majority_vote, weighted_mean
from kdstore.typing import Array, FloatArray, IdArray, LabelArray

LEAST_LEAD = 0.5  # of the whole vote, which a rival needs however weak its class usually is
ROUNDING = 1e-9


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


class Outvoted(NamedTuple):
    """Points whose rival leads by at least LEAST_LEAD."""

    keys: Array
    ids: Array
    labels: Array
    suggested: Array
    shares: Array
    own_codes: Array
    rival_codes: Array
    leads: Array


def _leads(voters: Voters, truth: Array, rule: Rule) -> tuple[Array, Array, Array]:
    """Each point's rival (-1 for none), the rival's share, and the lead (NaN with no voter)."""
    cutoffs, counts = Cutoffs.of([rule]), np.diff(voters.offsets)

    def votes_for(codes: Array) -> Array:
        return (voters.targets == np.repeat(codes, counts)).astype(np.float64)

    def share(votes: Array) -> Array:
        return weighted_mean(voters._replace(targets=votes), rule.weights, cutoffs)[:, 0]

    own = votes_for(truth)
    rivals = majority_vote(voters._replace(factors=1 - own), rule.weights, cutoffs)[0][:, 0]
    shares = share(votes_for(rivals))
    return rivals, shares, share(own) - shares


def _outvoted(
    examples: Examples, voters: Voters, rivals: Array, shares: Array, leads: Array
) -> Outvoted:
    lost = leads <= ROUNDING - LEAST_LEAD
    own, rivals = examples.truth[lost], rivals[lost]
    return Outvoted(
        keys=examples.keys[lost],
        ids=examples.ids[lost],
        labels=voters.decode(own),
        suggested=voters.decode(rivals),
        shares=shares[lost],
        own_codes=own,
        rival_codes=rivals,
        leads=leads[lost],
    )


def _is_suspect(found: Outvoted, codes: Array, leads: Array) -> Array:
    """`codes` and `leads` are those of every point that had a voter.

    A suspect's rival leads by at least as much as that label usually does on its own points, and
    at least half of the other points with the suspect's label win their vote.
    """
    size = int(max(codes.max(initial=0), found.rival_codes.max(initial=0))) + 1
    members = np.bincount(codes, minlength=size)
    usual_leads = np.bincount(codes, leads, size) / members.clip(1)
    usually_wins = 2 * np.bincount(codes, leads > ROUNDING, size) >= members - 1
    is_confident = -found.leads >= usual_leads[found.rival_codes] - ROUNDING
    return is_confident & usually_wins[found.own_codes]


def find_suspects(
    source: ExampleSource,
    rule: Rule,
    scope: Scope,
    progress: Callable[[int, int], object] | None,
) -> Suspects:
    """Report on the points in `scope`. Every labelled point votes, and shows what is usual."""
    everyone = scope._replace(where=None)
    with source.snapshot():
        require_target(source, "label")
        done, total = 0, source.count_with("label")
        if not total:
            return Suspects(np.empty(0, np.int64), source.classes, source.classes, np.empty(0))
        parts, codes, all_leads = [], [], []
        holdout = Holdout(source, rule, everyone)
        for examples, voters in holdout.neighbors(source.scan_by_place(everyone)):
            rivals, shares, leads = _leads(voters, examples.truth, rule)
            parts.append(_outvoted(examples, voters, rivals, shares, leads))
            codes.append(examples.truth[~np.isnan(leads)])
            all_leads.append(leads[~np.isnan(leads)])
            done += len(examples.keys)
            if progress:
                progress(done, total)
        found = Outvoted(*map(np.concatenate, zip(*parts, strict=True)))
        kept = _is_suspect(found, np.concatenate(codes), np.concatenate(all_leads))
        if scope.where is not None:
            wanted = [run.keys for run in source.scan_examples(scope)]
            kept &= np.isin(found.keys, np.concatenate([found.keys[:0], *wanted]))
    order = np.flatnonzero(kept)[np.lexsort((found.keys[kept], -found.shares[kept]))]
    return Suspects(
        found.ids[order], found.labels[order], found.suggested[order], found.shares[order]
    )
