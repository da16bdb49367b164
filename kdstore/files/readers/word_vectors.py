"""Read word vectors as word2vec and fastText write them: a count line, then a word a line."""

import re
from collections.abc import Iterator

import numpy as np

from kdstore.files.columns.numbers import Numbers
from kdstore.files.limits import check_width
from kdstore.files.messages import BadRow, FileError, shown
from kdstore.files.readers.decoding import line_blocks, split_lines
from kdstore.files.table import Chunk, InputTable

_START = re.compile(r"(\d{1,12}) (\d{1,5}) *\r?\n([^\r\n]*)")


def has_count_line(start: str) -> bool:
    """Whether two whole numbers are followed by a word with as many numbers as the second says."""
    found = _START.match(start)
    if not found:
        return False
    word, *numbers = found[3].rstrip(" ").split(" ")
    is_word = len(numbers) > 1 or not np.isfinite(Numbers().real(word))
    return len(numbers) == int(found[2]) > 0 and is_word


def read_word_vectors(start: str, pieces: Iterator[str]) -> InputTable:
    """The word is the id. Nothing in it is special: it may be a quote, # or a no-break space."""
    found = _START.match(start)
    assert found
    count, dims = int(found[1]), int(found[2])
    check_width(dims)

    def chunks() -> Iterator[Chunk]:
        number = rows = 0
        for block in line_blocks(pieces):
            words, cells, lines, bad_rows = [], [], [], []
            for line in split_lines(block):
                number += 1
                word, *numbers = line.rstrip(" \r\n").split(" ")
                if number == 1 or not (word or numbers):
                    continue
                rows += 1
                if len(numbers) == dims:
                    words.append(word)
                    cells += numbers
                    lines.append(number)
                else:
                    cause = f"{shown(word)} has {len(numbers)} numbers, not {dims}"
                    bad_rows.append(BadRow(number, cause))
            points = Numbers(".").floats([cells], True) if cells else np.empty(0)
            yield Chunk([words, points.reshape(-1, dims)], np.array(lines), bad_rows)
        if rows != count:
            raise FileError(f"its first line promises {count:,} vectors, and it has {rows:,}")

    hints = {"id": [0], "coords": [1]}
    return InputTable(["word", "vector"], chunks(), row_word="line", widths={1: dims}, hints=hints)
