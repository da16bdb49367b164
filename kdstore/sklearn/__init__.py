"""scikit-learn estimators over a store."""

from typing import TYPE_CHECKING

from kdstore.errors import require

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from kdstore.sklearn.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from kdstore.sklearn.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from kdstore.sklearn.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
]

for _name in __all__:  # so that stored pickles name this package, and none of its files
    globals()[_name].__module__ = __name__
