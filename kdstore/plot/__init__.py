"""Pictures of a store and of a tuning run, drawn on matplotlib axes."""

from kdstore.errors import require

require("matplotlib", "plot")

from kdstore.plot.store import plot_store  # noqa: E402
from kdstore.plot.tuning import plot_tuning  # noqa: E402

__all__ = ["plot_store", "plot_tuning"]
