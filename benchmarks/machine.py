"""What a run was measured on."""

import os
import platform
import sqlite3
from importlib.metadata import version
from pathlib import Path

import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_info

import kdstore

PACKAGES = "numpy numba scipy pykdtree napf scikit-learn faiss-cpu rtree sqlite-vec"


def start_scikit_learn() -> None:
    """Call this before faiss is imported. scikit-learn holds each BLAS that it knows of to one
    thread while it searches, and faiss's passes that on to OpenMP, so to scikit-learn itself.
    It lists them only at its first search."""
    NearestNeighbors(algorithm="brute").fit(np.eye(8)).kneighbors(np.eye(8))


def describe() -> dict[str, str]:
    kernels = {
        Path(pool["filepath"]).parent.name: pool["architecture"]
        for pool in threadpool_info()
        if pool["internal_api"] == "openblas"
    }
    if len(set(kernels.values())) > 1:
        # An old OpenBLAS takes a slow kernel on a CPU that it doesn't know.
        raise SystemExit(
            f"The BLAS kernels differ, which would be unfair: {kernels}. "
            "Set OPENBLAS_CORETYPE to one that all of them have, such as Haswell."
        )
    return {
        "kdstore": f"{kdstore.__version__}, from {Path(kdstore.__file__).parent}",
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "Python": f"{platform.python_version()}, SQLite {sqlite3.sqlite_version}",
        "packages": ", ".join(f"{name} {version(name)}" for name in PACKAGES.split()),
        "Numba compiles for": os.environ.get("NUMBA_CPU_NAME", "this machine"),
        "BLAS kernels": ", ".join(f"{owner} {kernel}" for owner, kernel in kernels.items()),
    }
