import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

MNIST = str(Path(__file__).parents[1] / "examples" / "mnist.py")


def digits(labels):
    """Images whose ink is a row at the top for a 0, and a row at the bottom for a 1."""
    images = np.zeros((len(labels), 28, 28), np.uint8)
    images[np.arange(len(labels)), 27 * labels] = 255
    return images


def test_zone_counts_follow_their_definition():
    image = np.full((28, 28), 128)  # not yet ink
    image[7, 13] = image[20, 14] = image[27, 27] = 129
    counts = runpy.run_path(MNIST)["zone_counts"](image)
    assert counts.tolist() == [[0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 1, 3]]


@pytest.mark.parametrize("form", ["npz", "csv", "csv with a header"])
def test_mnist_reports_accuracy_on_zones_and_on_pixels(tmp_path, monkeypatch, capsys, form):
    train, test = np.arange(60) % 2, np.array([0, 1, 1, 0])
    truth = np.array([0, 1, 1, 1])
    if form == "npz":
        files = [tmp_path / "mnist.npz"]
        np.savez(files[0], x_train=digits(train), y_train=train, x_test=digits(test), y_test=truth)
    else:
        files = [tmp_path / "train.csv", tmp_path / "test.csv"]
        header = "label" + ",pixel" * 784 if "header" in form else ""
        for file, shown, labels in zip(files, (train, test), (train, truth), strict=True):
            table = np.column_stack([labels, digits(shown).reshape(-1, 784)])
            np.savetxt(file, table, "%d", ",", header=header, comments="")
    monkeypatch.setattr(sys, "argv", [MNIST, *map(str, files)])
    runpy.run_path(MNIST, run_name="__main__")
    assert [line.split(";")[0] for line in capsys.readouterr().out.splitlines()] == [
        "13 zone counts, k=20: 3 of 4 right (75.00%)",
        "784 pixels, k=20: 3 of 4 right (75.00%)",
    ]
