"""The image file that `plot` and `tune --plot` write."""

from collections.abc import Sequence
from pathlib import Path

from kdstore import files
from kdstore.cli.output.terminal import note
from kdstore.errors import InputError, NotFoundError, require
from kdstore.learning import Tuning

IMAGE_FORMATS = ("png", "svg", "pdf", "jpg")
DEFAULT_SIZE = (1500, 1000)
_DPI = 150


class ImageFile:
    """A figure bound for a file. Make it with the store open: a bad path is refused at once."""

    def __init__(self, path: str, size: Sequence[int] = DEFAULT_SIZE) -> None:
        self._path = Path(path)
        self._format = self._path.suffix[1:].lower()
        if self._format not in IMAGE_FORMATS:
            raise InputError(f"{path} is no image's name; end it in .{', .'.join(IMAGE_FORMATS)}")
        if not self._path.parent.is_dir():
            raise NotFoundError(f"there is no folder {self._path.parent} for the image")
        files.spare_stores(self._path)
        figure = require("matplotlib.figure", "plot").Figure
        self.ax = figure([pixels / _DPI for pixels in size], _DPI, layout="compressed").subplots()

    def draw_tuning(self, tuning: Tuning) -> None:
        """Draw the scores, and save."""
        from kdstore.plot import plot_tuning

        plot_tuning(self.ax, tuning)
        self.save()

    def save(self) -> None:
        """Write the whole image, or leave the file as it was."""
        with files.replacing(self._path) as file:
            self.ax.figure.savefig(file, format=self._format, bbox_inches="tight")
        note(f"wrote {self._path}")
