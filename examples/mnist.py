"""Classify MNIST's test digits, first from 13 counts of ink and then from the raw pixels.

    python examples/mnist.py mnist.npz
    python examples/mnist.py mnist_train.csv mnist_test.csv

The .npz holds x_train, y_train, x_test and y_test, as Keras lays them out. A CSV row is a label
and then 784 pixels. MNIST is by LeCun, Cortes and Burges.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import kdstore

INK = 128  # a brighter pixel than this is ink


def read_csv(path):
    with open(path, encoding="utf-8-sig") as file:
        has_header = not file.readline()[:1].isdigit()
        file.seek(0)
        table = np.loadtxt(file, np.uint8, delimiter=",", skiprows=int(has_header), ndmin=2)
    return table[:, 1:], table[:, 0]  # the label must never act as a coordinate


def read(paths):
    """The training pixels (n, 784) and labels, then the same for the test set."""
    if len(paths) == 2:
        return *read_csv(paths[0]), *read_csv(paths[1])
    with np.load(paths[0]) as arrays:
        train, test = (arrays[name].reshape(-1, 784) for name in ("x_train", "x_test"))
        return train, arrays["y_train"], test, arrays["y_test"]


def zone_counts(pixels):
    """Ink in 4 bands by 2 halves, in the 2 middle bands, the 2 middle columns, and in all."""
    ink = pixels.reshape(-1, 28, 28) > INK
    halves = (slice(0, 14), slice(14, 28))
    zones = [ink[:, top : top + 7, half] for top in range(0, 28, 7) for half in halves]
    zones += [ink[:, 7:14], ink[:, 14:21], ink[:, :, 7:14], ink[:, :, 14:21], ink]
    return np.column_stack([zone.sum(axis=(1, 2)) for zone in zones])


def run(name, train, labels, test, truth, k, dtype):
    with (
        tempfile.TemporaryDirectory() as folder,
        kdstore.create(Path(folder, "digits.db"), train.shape[1], dtype=dtype) as store,
    ):
        start = time.perf_counter()
        store.insert(train, labels)
        stored = time.perf_counter()
        scores = store.evaluate(test, truth, k=k)
        done = time.perf_counter()
    print(
        f"{name}, k={k}: {scores.correct:,} of {scores.points:,} right ({scores.accuracy:.2%}); "
        f"stored {len(train):,} in {stored - start:.1f} s, classified in {done - stored:.1f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", help="mnist.npz, or a training CSV and a test CSV")
    parser.add_argument("-k", type=int, default=20, help="how many neighbours vote (default: 20)")
    args = parser.parse_args()
    if len(args.files) != (1 if args.files[0].endswith(".npz") else 2):
        parser.error("give one .npz file, or a training CSV and a test CSV")
    try:
        train, labels, test, truth = read(args.files)
    except (OSError, KeyError, ValueError) as error:
        parser.exit(1, f"can't read MNIST from {' and '.join(args.files)}: {error}\n")
    run("13 zone counts", zone_counts(train), labels, zone_counts(test), truth, args.k, "float64")
    run("784 pixels", train, labels, test, truth, args.k, "uint8")


if __name__ == "__main__":
    main()
