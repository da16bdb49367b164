"""Neighbours in, votes and scores out. Nothing here knows about SQL or trees."""

from kdstore.learning.scores import LabelScores, ValueScores
from kdstore.learning.suspects import Suspects
from kdstore.learning.tuning import Tuning

__all__ = ["LabelScores", "Suspects", "Tuning", "ValueScores"]
