import itertools

import pytest

import kdstore
from kdstore.files import Columns, ReadOptions, import_file


def dump(store):
    """Every record as (id, point, label, value, meta), with None for no value."""
    return [
        (key, point, label, None if value != value else value, meta)
        for batch in store.scan()
        for key, point, label, value, meta in zip(
            batch.ids.tolist(),
            batch.points.tolist(),
            batch.labels.tolist(),
            batch.values.tolist(),
            batch.meta,
            strict=True,
        )
    ]


class Importer:
    """Imports content into a store in a scratch folder, and keeps what the import said."""

    def __init__(self, folder):
        self.folder = folder
        self.numbers = itertools.count()
        self.path = None

    def file(self, content, name="in.csv"):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def __call__(self, content, name="in.csv", **keywords):
        """Import into a new store, and return its records."""
        self.path = self.folder / f"store{next(self.numbers)}.db"
        return self.again(content, name, **keywords)

    def again(self, content, name="in.csv", **keywords):
        """Import into the last store, and return its records."""
        columns, options = (
            kind(**{key: keywords.pop(key) for key in kind.__annotations__ if key in keywords})
            for kind in (Columns, ReadOptions)
        )
        self.notes = []
        self.report = import_file(
            self.path,
            self.file(content, name),
            columns=columns,
            options=options,
            note=self.notes.append,
            **keywords,
        )
        return self.records()

    def open(self):
        return kdstore.open(self.path)

    def records(self):
        with self.open() as store:
            return dump(store)

    def refusal(self, content, name="in.csv", **keywords):
        """The message that refuses an import into a new store, which must leave no file."""
        self.file(content, name)
        before = set(self.folder.iterdir())
        with pytest.raises(kdstore.KdstoreError) as caught:
            self(content, name, **keywords)
        assert set(self.folder.iterdir()) == before
        return str(caught.value)


@pytest.fixture
def load(tmp_path):
    return Importer(tmp_path)


@pytest.fixture(scope="session")
def records_of():
    return dump
