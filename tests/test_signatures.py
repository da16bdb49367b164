"""Every name in the released docs is still there, and still takes the calls that it took.

New names and new optional parameters are fine. Annotations are not compared.
"""

import inspect
import io
import pkgutil
from inspect import Parameter

import dask.array as da
import pytest

import kdstore
import kdstore.dask
from kdstore import files
from kdstore.sklearn import KNeighborsClassifier

# A default of `...` stands for any default. Such a keyword may also go to `**options`.
SEARCH = "p=None, where=None, workers=None"
PREDICTION = f"q, k=None, *, radius=None, weights=None, {SEARCH}"
PASSED_SEARCH = "p=..., where=..., workers=..."
PASSED_PREDICTION = f"radius=..., weights=..., {PASSED_SEARCH}"
PASSED_SETTINGS = (
    "metric=..., scale=..., dtype=..., split=..., leaf_size=..., id_type=..., label_type=..., "
    "cache_mb=..., timeout=..."
)
REPORTING = "note=..., progress=..."
ESTIMATOR = (
    "n_neighbors=5, *, weights='uniform', p=2, metric='minkowski', leaf_size=None, n_jobs=None"
)
ESTIMATOR_METHODS = {
    "__init__": ESTIMATOR,
    "from_store": "store, *, n_neighbors=..., weights=..., p=..., metric=..., n_jobs=...",
    "fit": "X, y",
    "partial_fit": "X, y",
    "predict": "X",
    "kneighbors": "X=None, n_neighbors=None, return_distance=True",
}

SIGNATURES = {
    "kdstore": {
        "create": "path, dims, *, metric=None, scale=None, dtype='float64', split='range', "
        "leaf_size=None, id_type=None, label_type=None, exist_ok=False, cache_mb=256, timeout=30",
        "open": "path, *, readonly=False, cache_mb=256, timeout=30",
    },
    "kdstore:Store": {
        "close": "",
        "insert": "points, labels=None, *, ids=None, values=None, meta=None, replace=False",
        "update": "ids=None, *, where=None, points=..., labels=..., values=..., meta=...",
        "delete": "ids=None, *, where=None, missing_ok=False",
        "widen": "ids=False, labels=False",
        "remember_columns": "columns",
        "transaction": "",
        "get": "ids",
        "scan": "*, where=None, batch=None",
        "size": "where=None",
        "contains": "ids",
        "snapshot": "",
        "nearest": f"q, k=1, *, {SEARCH}",
        "neighbors": f"ids, k=1, *, {SEARCH}",
        "within": f"q, radius, *, limit=None, {SEARCH}",
        "count": f"q, radius, *, {SEARCH}",
        "in_box": "low, high, *, where=None",
        "pairs": f"radius, *, {SEARCH}",
        "explain": "q, k=1, *, p=None, where=None",
        "outline": "depth=4",
        "ranked": f"q, k=1, *, {SEARCH}",
        "extent": "",
        "classify": PREDICTION,
        "proba": PREDICTION,
        "regress": PREDICTION,
        "tune": "*, target=None, k=None, radius=None, weights=None, folds=None, group=None, "
        f"sample=None, seed=0, save=False, progress=None, {SEARCH}",
        "evaluate": f"q, truth, k=None, *, target=None, {PASSED_PREDICTION}",
        "suspects": f"k=None, *, radius=None, weights=None, progress=None, {SEARCH}",
        "info": "",
        "check": "progress=None",
        "rebuild": "progress=None",
        "rescale": "scale, progress=None",
        "compact": "",
        "backup": "path",
    },
    "kdstore:Records": {"to_pandas": ""},
    "kdstore:Neighbors": {"flat": "", "to_pandas": ""},
    "kdstore:NeighborLists": {"flat": "", "to_pandas": ""},
    "kdstore:Pairs": {"to_pandas": ""},
    "kdstore:Explanation": {"to_pandas": ""},
    "kdstore.learning:Tuning": {"to_pandas": ""},
    "kdstore.learning:Suspects": {"to_pandas": ""},
    "kdstore.learning:LabelScores": {"to_pandas": ""},
    "kdstore.learning:ValueScores": {"to_pandas": ""},
    "kdstore.files": {
        "Columns": "coords=None, id=None, label=None, value=None",
        "ReadOptions": "format=None, encoding=None, delimiter=None, decimal=None, sheet=None, "
        "header=None, skip_lines=0, skip_bad_rows=False",
        "import_file": "store, source, *, columns=None, options=None, mode='add', dry_run=False, "
        f"{REPORTING}, {PASSED_SETTINGS}",
        "update_from_file": "store, source, *, columns=None, options=None, clear_empty=False, "
        f"dry_run=False, {REPORTING}",
        "export_file": "store, target, *, format=None, where=None, progress=...",
        "read_queries": f"source, store, options=None, columns=None, *, truth=False, {REPORTING}",
    },
    "kdstore.dask": {
        "nearest": f"source, queries, k=1, *, {PASSED_SEARCH}",
        "classify": f"source, queries, k=None, *, {PASSED_PREDICTION}",
        "regress": f"source, queries, k=None, *, {PASSED_PREDICTION}",
        "count": f"source, queries, radius, *, {PASSED_SEARCH}",
        "apply": "source, queries, function",
        "build_shards": "folder, points, labels=None, *, ids=None, values=None, coords=None, "
        + PASSED_SETTINGS,
        "release": "",
    },
    "kdstore.dask:Shards": {
        "__init__": "folder, *, cache_mb=256",
        "close": "",
        "nearest": f"q, k=1, *, {SEARCH}",
        "count": "q, radius, *, where=None, p=..., workers=...",
        "size": "where=None",
        "classify": f"q, k=..., *, weights=..., {PASSED_SEARCH}",
        "regress": f"q, k=..., *, weights=..., {PASSED_SEARCH}",
    },
    "kdstore.sklearn:KNeighborsRegressor": ESTIMATOR_METHODS,
    "kdstore.sklearn:KNeighborsClassifier": ESTIMATOR_METHODS
    | {"partial_fit": "X, y, classes=None", "predict_proba": "X"},
    "kdstore.plot": {
        "plot_store": "ax, store, *, axes=None, window=None, where=None, color=None, splits=0, "
        "query=None, regions=False, k=None, radius=None, p=None, weights=None",
        "plot_tuning": "ax, tuning",
    },
}

SCORES = "target points unanswered"
ATTRIBUTES = {
    "Store": "path dims axes metric unit lat_lon scale dtype split leaf_size id_type label_type "
    "readonly classes fields columns labelled valued __len__ __contains__ __enter__ __exit__",
    "Records": "ids points labels values meta __len__",
    "Neighbors": "ids distances labels values points meta __len__ __getitem__",
    "NeighborLists": "ids distances labels values points meta __len__ __getitem__ __iter__",
    "Pairs": "ids labels distances __len__",
    "Explanation": "method steps scored rows_loaded neighbors",
    "Tuning": "best score measure scores points copies",
    "LabelScores": f"accuracy correct precision recall support classes confusion {SCORES}",
    "ValueScores": f"rmse mae r2 {SCORES}",
    "Suspects": "ids labels suggested shares __len__",
    "import_file": "added replaced skipped deleted bad_rows points",
    "update_from_file": "updated bad_rows",
    "read_queries": "points ids labels values",
    "dask.nearest": "ids distances labels values",
    "Shards": "__len__ __enter__ __exit__",
    "Shards.nearest": "ids distances labels values",
    "KNeighborsClassifier": "store_ classes_ n_features_in_ n_samples_fit_",
}

ERRORS = {
    "KdstoreError": Exception,
    "InputError": ValueError,
    "RowError": kdstore.InputError,
    "DuplicateIdError": kdstore.RowError,
    "UnknownIdError": KeyError,
    "NotFoundError": FileNotFoundError,
    "ExistsError": FileExistsError,
    "FormatError": ValueError,
    "DamagedError": kdstore.FormatError,
    "BusyError": TimeoutError,
    "ReadOnlyError": PermissionError,
    "StorageError": OSError,
    "StateError": RuntimeError,
    "MissingExtraError": ImportError,
}


def breaks(pinned, function):
    """The parameters through which a call that fitted `pinned` could now go wrong."""
    old = inspect.signature(eval(f"lambda {pinned}: None")).parameters
    new = dict(inspect.signature(function).parameters)
    new.pop("self", None)
    takes_options = any(found.kind is Parameter.VAR_KEYWORD for found in new.values())

    def kept(position, before):
        by_keyword = before.kind is Parameter.KEYWORD_ONLY
        after = new.get(before.name)
        if after is None:
            return takes_options and by_keyword and before.default is ...
        if after.kind is not before.kind:
            return False
        if not by_keyword and list(new).index(before.name) != position:
            return False
        if before.default is ...:
            return after.default is not Parameter.empty
        return before.default is Parameter.empty or after.default == before.default

    def required(found):
        variadic = found.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        return found.default is Parameter.empty and not variadic

    changed = [before.name for at, before in enumerate(old.values()) if not kept(at, before)]
    return changed + [name for name, found in new.items() if name not in old and required(found)]


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda q, k=1, *, p=None: None, []),
        (lambda q, k=1, more=0, *, match=None, p=None: None, []),
        (lambda q, k=1, **options: None, ["p"]),
        (lambda points, k=1, *, p=None: None, ["q", "points"]),
        (lambda q, k=2, *, p=None: None, ["k"]),
        (lambda q, *, k=1, p=None: None, ["k"]),
        (lambda q, more=0, k=1, *, p=None: None, ["k"]),
        (lambda q, k=1, *, match, p=None: None, ["match"]),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(function, broken):
    assert breaks("q, k=1, *, p=None", function) == broken


@pytest.mark.parametrize("owner", SIGNATURES)
def test_each_call_takes_what_it_took(owner):
    found = pkgutil.resolve_name(owner)
    broken = {name: breaks(old, getattr(found, name)) for name, old in SIGNATURES[owner].items()}
    assert {name: parameters for name, parameters in broken.items() if parameters} == {}


@pytest.mark.parametrize("name", ERRORS)
def test_each_error_is_caught_as_before(name):
    assert issubclass(getattr(kdstore, name), kdstore.KdstoreError)
    assert issubclass(getattr(kdstore, name), ERRORS[name])


def test_each_result_has_its_attributes(tmp_path):
    table = b"id,x,y,label,value\n1,0,0,a,1.5\n2,0,1,a,2.5\n3,5,5,b,3.5\n4,5,6,b,4.5\n"
    path, queries = tmp_path / "store.db", [[0.0, 0.5], [5.0, 5.5]]
    imported = files.import_file(path, io.BytesIO(table))
    kdstore.dask.build_shards(tmp_path / "shards", da.from_array(queries))
    with (
        kdstore.open(path) as store,
        kdstore.dask.Shards(tmp_path / "shards") as shards,
        files.read_queries(io.BytesIO(table), store, truth=True) as batches,
    ):
        results = {
            "update_from_file": files.update_from_file(store, io.BytesIO(b"id,label\n1,b\n")),
            "Store": store,
            "Records": store.get([1]),
            "Neighbors": store.nearest(queries),
            "NeighborLists": store.within(queries, 1),
            "Pairs": store.pairs(1),
            "Explanation": store.explain(queries[0]),
            "Tuning": store.tune(k=1),
            "LabelScores": store.evaluate(queries, ["a", "b"]),
            "ValueScores": store.evaluate(queries, [2.0, 4.0]),
            "Suspects": store.suspects(1),
            "import_file": imported,
            "read_queries": next(iter(batches)),
            "dask.nearest": kdstore.dask.nearest(path, da.from_array(queries)),
            "Shards": shards,
            "Shards.nearest": shards.nearest(queries),
            "KNeighborsClassifier": KNeighborsClassifier(1).fit(queries, ["a", "b"]),
        }
        missing = [
            f"{kind}.{name}"
            for kind, names in ATTRIBUTES.items()
            for name in names.split()
            if not hasattr(results[kind], name)
        ]
        kdstore.dask.release()
    assert missing == []
