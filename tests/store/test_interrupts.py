import contextlib
import itertools
import sys
from pathlib import Path

import pytest

import kdstore


@pytest.mark.parametrize("in_transaction", [False, True])
def test_ctrl_c_on_entering_any_function_loses_no_later_write(tmp_path, in_transaction):
    def write():
        with store.transaction() if in_transaction else contextlib.nullcontext():
            store.insert([1, 2], "a")
        store.nearest([[0, 0]], 2)

    def interrupt(frame, event, arg):
        if "kdstore" in Path(frame.f_code.co_filename).parts[-3:] and next(calls) == nth:
            raise KeyboardInterrupt

    with kdstore.create(tmp_path / "s.db", 2) as store, kdstore.open(store.path) as other:
        write()
        for nth in itertools.count():
            calls, before = itertools.count(), sys.gettrace()
            sys.settrace(interrupt)
            try:
                write()
                break
            except KeyboardInterrupt as error:
                kept = error  # as a notebook keeps the last traceback
            finally:
                sys.settrace(before)
            assert store.insert([3, nth]) in other, kept.__traceback__
        assert nth > 50
        assert store.check() == []
