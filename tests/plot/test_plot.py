import io

import numpy as np
import pytest
from matplotlib.collections import PathCollection
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

import kdstore
from kdstore.errors import InputError
from kdstore.plot import plot_store, plot_tuning

SIX = [[2, 3], [5, 4], [9, 6], [4, 7], [8, 1], [7, 2]]


@pytest.fixture
def ax():
    return Figure().subplots()


def filled(points, labels=None, dims=None, values=None, **settings):
    store = kdstore.create(":memory:", dims or np.shape(points)[1], **settings)
    store.insert(points, labels, values=values)
    return store


def dots(ax):
    return next(item for item in ax.collections if isinstance(item, PathCollection))


def positions(ax):
    return sorted(dots(ax).get_offsets().tolist())


def circle(ax):
    (line,) = (item for item in ax.collections if isinstance(item, ContourSet) and not item.filled)
    return line.get_paths()[0].vertices


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("where", [[("id", "!=", 1)], {"id": [0, 2]}, "label==a or id>1"])
def test_the_chosen_axes_and_matching_points_are_drawn(ax, where):
    store = filled([[1, 2, 3], [4, 5, 6], [7, 8, 9]], ["a", "b", None], dims=["u", "v", "w"])
    plot_store(ax, store, axes=["w", 0], where=where)
    assert positions(ax) == [[3, 1], [9, 7]]
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == ("w", "u", ["a", "no label"])


def test_the_textbook_splits_end_at_their_cells(ax):
    plot_store(ax, filled(SIX, leaf_size=1, split="cycle"), window=[0, 10, 0, 10], splits=5)
    root, children = (line.get_xydata() for line in ax.lines)
    spans = [
        [*np.nanmin(line, axis=0), *np.nanmax(line, axis=0)]
        for line in (root, children[children[:, 1] < 5], children[children[:, 1] > 5])
    ]
    assert np.allclose(spans, [[7, 0, 7, 10], [0, 4, 7, 4], [7, 6, 10, 6]], atol=0.02)


@pytest.mark.parametrize(
    ("settings", "p"),
    [
        ({}, None),
        ({"scale": [1, 3]}, 1),
        ({}, np.inf),
        ({"metric": "cosine"}, None),
        ({"metric": "haversine"}, None),
    ],
)
def test_the_circle_is_at_the_distance_of_the_last_neighbour(ax, settings, p):
    store, query = filled(SIX, **settings), [6.0, 4.5]
    plot_store(ax, store, query=query, k=3, p=p)
    reach = store.nearest(query, 3, p=p).distances[-1]
    on_the_line = circle(ax)[:, ::-1] if store.lat_lon else circle(ax)
    measured = filled([query], **settings).nearest(on_the_line, p=p).distances
    assert np.allclose(measured, reach, rtol=0.02)


def test_a_map_has_longitude_across_and_spans_the_antimeridian(ax):
    store = filled([[1, 179], [2, -179]], dims=["lat", "lon"])
    plot_store(ax, store, query=[0, 179.5], k=2)
    assert positions(ax) == [[179, 1], [181, 2]]
    assert ax.xaxis.get_major_formatter()(181, 0) == "179°W"


def test_an_endless_radius_shows_every_point(ax):
    plot_store(ax, filled(SIX), query=[0, 0], radius=np.inf)
    assert positions(ax) == sorted(SIX)


def test_a_region_has_the_colour_of_its_class(ax):
    plot_store(ax, filled([[0, 0], [0, 1]], ["low", "high"]), regions=True, k=1)
    colors = dict(zip(dots(ax).get_offsets()[:, 1], dots(ax).get_facecolors(), strict=True))
    image = ax.images[0].get_array()
    assert np.allclose([image[0, 0, :3], image[-1, 0, :3]], [colors[0][:3], colors[1][:3]])
    assert not np.allclose(colors[0], colors[1])


def test_many_points_become_an_image_that_keeps_an_outlier(ax):
    points = np.vstack([np.random.default_rng(0).random((70_000, 2)), [[10, 10]]])
    plot_store(ax, filled(points))
    opacity = ax.images[0].get_array()[..., 3]
    assert not ax.collections
    assert np.count_nonzero(opacity[len(opacity) // 2 :]) == 1


def test_labels_are_never_read_as_mathematics_or_markup(ax):
    plot_store(ax, filled(SIX[:3], [r"$\nonsense$", "_hidden", "a\x1b"], dims=["$^$", "y"]))
    image = io.BytesIO()
    ax.figure.savefig(image, format="svg")
    assert legend(ax) == [r"\$\nonsense\$", "_hidden", r"a\x1b"]
    assert b"\x1b" not in image.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "points", [np.empty((0, 2)), [[1, 1]], [[1, 1]] * 3, [[1], [2]], [[1e150, 0], [1, 1]]]
)
def test_odd_stores_are_drawn_with_the_query_in_view(ax, points):
    store = filled(points, values=np.ones(len(points)), leaf_size=1)
    plot_store(ax, store, splits=3, query=np.ones(store.dims))
    ax.figure.savefig(io.BytesIO(), format="png")
    assert ax.get_xlim()[0] < 1 < ax.get_xlim()[1]
    assert len(positions(ax)) == len(points)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"axes": [0, 0]}, "two different axes"),
        ({"axes": [0, 2]}, "no axis 2"),
        ({"window": [1, 0, 0, 1]}, "rising"),
        ({"color": "value"}, "has a value"),
        ({"query": SIX}, "one query point"),
        ({"splits": -1}, "splits must be"),
    ],
)
def test_wrong_arguments_are_refused(ax, wrong, cause):
    with pytest.raises(InputError, match=cause):
        plot_store(ax, filled(SIX), **wrong)


def test_tuning_has_a_curve_for_each_weighting_and_marks_the_best(ax):
    tuning = filled(SIX, list("aababb")).tune(k=[1, 2, 3], weights=["uniform", "distance"])
    plot_tuning(ax, tuning)
    *curves, star = (line.get_xydata().tolist() for line in ax.lines)
    assert curves[0] + curves[1] == [[row["k"], row["score"]] for row in tuning.scores]
    assert star == [[tuning.best["k"], tuning.score]]


def test_any_field_colours_the_points_with_rare_classes_on_top(ax):
    store, points = kdstore.create(":memory:", 2), np.random.default_rng(0).random((200, 2))
    store.insert(points, meta=[{"kind": "$rare" if i < 3 else "usual", "n": i} for i in range(200)])
    plot_store(ax, store, color="kind")
    assert legend(ax) == [r"\$rare", "usual"]
    assert sorted(dots(ax).get_offsets()[-3:].tolist()) == sorted(points[:3].tolist())
    plot_store(other := Figure().subplots(), store, color="n")
    assert other.figure.axes[1].get_xlim() == (0, 199)
    with pytest.raises(InputError, match="regions show the label or the value"):
        plot_store(ax, store, color="kind", regions=True)


def test_neighbours_are_named_and_all_in_a_radius_are_marked(ax):
    store, points = kdstore.create(":memory:", 2), np.random.default_rng(0).random((500, 2))
    store.insert(points, meta=[{"name": f"p{i}"} for i in range(500)])
    plot_store(ax, store, query=[0.5, 0.5], radius=0.3)
    inside = store.within([0.5, 0.5], 0.3)
    assert ax.texts[0].get_text() == f"p{inside.ids[0]}"
    (rings,) = (line for line in ax.lines if line.get_marker() == "o")
    assert rings.get_xydata().tolist() == inside.points.tolist()
    assert f"{len(inside)} within the radius" in legend(ax)


def test_a_wide_store_is_seen_on_its_principal_axes(ax):
    points = np.zeros((50, 20))
    points[:, 7], points[:, 13] = np.arange(50), np.resize([1, -1, -1, 1], 50)
    plot_store(ax, filled(points, np.arange(50) // 25), query=points[3], regions=True)
    assert ax.get_xlabel().startswith("principal axis 1")
    np.testing.assert_allclose(np.array(positions(ax))[:, 0], np.arange(50) - 24.5, atol=0.01)


def test_neighbours_across_the_seam_are_drawn_beside_the_query():
    store = kdstore.create(":memory:", ["hour", "x"], period=[24, None])
    store.insert([[23.5, 0], [49, 0], [12, 0]])
    ax = plot_store(Figure().subplots(), store, query=[0.25, 0], k=2, splits=2)
    (rings,) = [line for line in ax.lines if len(line.get_xdata()) == 2]
    assert rings.get_xdata().tolist() == [-0.5, 1]
