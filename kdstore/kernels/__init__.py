"""Functions over flat NumPy arrays that run as plain Python or compiled by Numba."""
