"""The kd-tree: its node cache, inserts, deletes, balance, and the drivers of its searches."""
