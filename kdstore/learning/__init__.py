"""Neighbours in, votes and scores out. Nothing here knows about SQL or trees."""

from kdstore.learning.scores import LabelScores, Scores, ValueScores, merge_scores
from kdstore.learning.source import TARGETS, WEIGHTS, NeighborSource
from kdstore.learning.suspects import Suspects
from kdstore.learning.tuning import BaselineWarning, Tuning

__all__ = [
    "TARGETS",
    "WEIGHTS",
    "BaselineWarning",
    "LabelScores",
    "NeighborSource",
    "Scores",
    "Suspects",
    "Tuning",
    "ValueScores",
    "merge_scores",
]
