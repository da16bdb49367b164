"""What fields hold in the tests of filters, and conditions on them."""

from tests.oracle import COMPARISONS

TIMES = [  # the first two are one instant, and a float could not tell the next two from it
    "2024-03-10",
    "2024-03-10T02:00:00+02:00",
    "2024-03-10T00:00:00.000000001",
    "2024-03-10T00:00:00.000000002",
    "1500-01-01",  # before any time that 64 bits of nanoseconds can hold
]
KINDS = {
    "numbers": [1, 2.5, -3, 0, 1.0],
    "text": ["x", "xy", "1", "", "X%", "é"],
    "dates": ["2024-03-10", "2024-03-11", "2023-12-31"],
    "booleans": [True, False],
    "lists": [[1, "x"], [], [True, 2.5], ["1"], [[1]]],
    "large ints": [2**53, 2**53 + 1, float(2**53), 2**63 - 1, -(2**53) - 1],
    "nanosecond times": TIMES,
    "text like a date": ["2024-03-10 or so", "2024-03-10x", "2024-03", "20240310"],
}
SCALARS = [content for kind, contents in KINDS.items() if kind != "lists" for content in contents]

LABELS = ["a", "b", "c", None]
VALUES = [0.5, 2.0, None]
METAS = [
    {},
    {"n": 1, "r": 1, "t": TIMES[0], "tags": ["x", 1]},
    {"n": 2.5, "s": "x", "r": 2.5, "t": TIMES[2]},
    {"n": "1", "s": "y", "tags": ["y"]},
    {"n": True, "s": "xy", "r": -3, "t": TIMES[3]},
]
CHANGES = {
    "labels": LABELS,
    "values": VALUES,
    "meta": [{"n": None}, {"n": 1}, {"s": "y", "n": 2.5}, {"t": TIMES[1], "r": None}],
}
INDEXES = ["auto", [], ["r"], ["n", "s"], ["t", "r", "s", "n", "tags"]]
OPERANDS = {
    "id": [3, 20, "p20"],
    "label": ["a", "b", 1],
    "value": [0.5, 1, 2],
    "n": [1, 2.5, "1"],
    "s": ["x", "y"],
    "t": TIMES,
    "r": SCALARS,
}
KEYS = list(OPERANDS)
TEXTS = [
    "value>=1e0",
    "value is null",
    "n is not null",
    'label=="a"',
    'label not in "a","c"',
    'meta.s!="x"',
    's startswith "x"',
    'tags contains "x"',
]


def conditions(field, operands, ops=(*COMPARISONS, "in", "not in")):
    return [(field, op, [x] if op in ("in", "not in") else x) for x in operands for op in ops]


CONDITIONS = [
    *(c for field in KEYS if field != "r" for c in conditions(field, OPERANDS[field])),
    *(c for field in KEYS for c in conditions(field, [None] * 3, ["==", "!="])),
    *conditions("tags", ["x", "y", 1, True] * 2, ["contains"]),
    *(c for f in ("id", "label", "s") for c in conditions(f, ["x", "a", "p2"], ["startswith"])),
]
# Those that are allowed whatever else the key has held.
RETYPED_CONDITIONS = [
    *conditions("r", KINDS["numbers"] + KINDS["large ints"]),
    *conditions("r", SCALARS, ["==", "in"]),
    *conditions("r", ["x", "2024-03-10x", True], ["!=", "not in"]),
    *conditions("r", ["x", "2024-03", ""], ["startswith"]),
]
