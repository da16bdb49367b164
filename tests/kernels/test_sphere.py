import numpy as np

from kdstore.kernels.distance import arcsine
from kdstore.kernels.sphere import sine_cosine


def test_the_polynomial_is_as_good_as_the_library():
    degrees = np.random.default_rng(0).uniform(-180, 180, 2000)
    ours = np.array([sine_cosine(angle) for angle in degrees])
    radians = np.radians(degrees)
    np.testing.assert_allclose(ours.T, [np.sin(radians), np.cos(radians)], rtol=0, atol=5e-16)


def test_quarter_turns_are_exact():
    turns = [sine_cosine(angle) for angle in (0.0, 90.0, 180.0, -90.0, -180.0)]
    assert turns == [(0, 1), (1, 0), (0, -1), (-1, 0), (0, -1)]


def test_whole_turns_change_nothing():
    for angle in (-10.0, -45.0, 135.0, 0.5):
        assert {sine_cosine(angle + 360 * turns) for turns in (-2, 0, 1, 10**6)} == {
            sine_cosine(angle)
        }


def test_the_arcsine_is_exact_and_keeps_rising_where_its_series_ends():
    xs = np.random.default_rng(0).uniform(0, 0.07, 2000)
    np.testing.assert_allclose([arcsine(x) for x in xs], np.arcsin(xs), rtol=3e-16)
    seam = [arcsine(1 / 16 + step * 2.0**-57) for step in range(-50, 50)]
    assert seam == sorted(seam)
