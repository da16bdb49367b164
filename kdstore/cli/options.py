"""The arguments and options that several verbs share."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import click
from click.core import ParameterSource

import kdstore
from kdstore import files
from kdstore.cli.output.formats import Output
from kdstore.files import READ_FORMATS
from kdstore.typing import DType, IdType, Metric, Split, Target, Unit, Weights

Verb = Callable[..., Any]
Decorator = Callable[[Verb], Verb]
Options = dict[str, Any]  # those of a `group` that were given


class ListOf(click.ParamType):
    """A comma-separated list. Whole numbers may be given as ranges, as in `1-5,10`."""

    name = "list"
    longest_range = 100_000

    def __init__(self, item: click.ParamType) -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        items: list[Any] = []
        for part in map(str.strip, value.split(",")):
            first, dash, last = part.partition("-")
            if first and dash and isinstance(self.item, click.IntRange):
                low, high = (self.item(end, param, ctx) for end in (first, last))
                if not 0 <= high - low < self.longest_range:
                    wanted = f"rising range of up to {self.longest_range:,} numbers"
                    self.fail(f"{part!r} is not a {wanted}.", param, ctx)
                items += range(low, high + 1)
            else:
                items.append(self.item.convert(part, param, ctx))
        return items


POSITIVE = click.IntRange(min=1)
NUMBERS = ListOf(click.FLOAT)
PATH = click.Path(readable=False)  # the library says what is wrong with a path
WEIGHTS = click.Choice(get_args(Weights))
TARGET = click.Choice(get_args(Target))
_ID_TYPE = click.Choice(get_args(IdType))
FORMATS = ("table", "csv", "json", "jsonl")


class StoreFile(NamedTuple):
    """The STORE argument, with the settings for opening it."""

    path: str
    settings: Options
    message: str | None = None  # for the version that a verb makes
    at: str | None = None

    def open(self, *, readonly: bool = False) -> kdstore.Store:
        """Open the store."""
        if self.at is not None and not readonly:
            raise click.UsageError("the past can't be changed; leave out --at.")
        store = kdstore.open(self.path, readonly=readonly, at=self.at, **self.settings)
        store.message = self.message
        return store


def group(name: str, **options: Decorator) -> Decorator:
    """Add `options` to a verb, which receives those that were given as one dict called `name`."""

    def decorate(verb: Verb) -> Verb:
        @functools.wraps(verb)
        def call(**arguments: Any) -> Any:
            values = {key: arguments.pop(key) for key in options}
            given = {key: value for key, value in values.items() if value not in (None, ())}
            return verb(**arguments, **{name: given})

        decorated: Verb = call
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


def listed_last(verb: Verb, *decorators: Decorator) -> Verb:
    """Add options that are seldom needed, so that --help shows them after the verb's own."""
    own = len(getattr(verb, "__click_params__", []))
    decorated: Any = verb
    for decorator in reversed(decorators):
        decorated = decorator(decorated)
    params = decorated.__click_params__  # in reverse order
    params[:] = params[own:] + params[:own]
    return decorated


_opening_options = group(
    "opening",
    cache_mb=click.option(
        "--cache-mb", type=float, metavar="MB", help="Memory for tree nodes.  [default: 256]"
    ),
    timeout=click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="How long to wait for another writer.  [default: 30]",
    ),
)


def store_file(verb: Verb) -> Verb:
    """Add STORE, `--cache-mb` and `--timeout`. The verb receives `store_file: StoreFile`."""

    @functools.wraps(verb)
    def call(store: str, opening: Options, **arguments: Any) -> Any:
        message, when = arguments.pop("message", None), arguments.pop("at", None)
        return verb(store_file=StoreFile(store, opening, message, when), **arguments)

    return click.argument("store", type=PATH)(listed_last(call, _opening_options))


at = click.option(
    "--at", metavar="WHEN", help="Read the store as it was at a version, tag, date or time."
)
message = click.option("-m", "--message", metavar="TEXT", help="A note on the version.")


def store_to_change(verb: Verb) -> Verb:
    """As `store_file`, with `--message`, which is by default the verb and the name of its file."""

    @functools.wraps(verb)
    def call(store_file: StoreFile, **arguments: Any) -> Any:
        names = [arguments.get("file"), *arguments.get("targets", ())]
        paths = [os.path.basename(name) for name in names if name and os.path.isfile(name)]
        usual = " ".join([click.get_current_context().info_name or "", *paths[:1]])
        usual = usual.encode(errors="replace").decode()
        return verb(
            store_file=store_file._replace(message=store_file.message or usual), **arguments
        )

    return store_file(listed_last(call, message))


def store_snapshot(verb: Verb) -> Verb:
    """As `store_file`, for a verb that only reads.

    It receives `store`, held at one committed state.
    """

    @functools.wraps(verb)
    def call(store_file: StoreFile, **arguments: Any) -> Any:
        with store_file.open(readonly=True) as store, store.snapshot():
            if "where" in arguments:
                store.scan(where=arguments["where"])  # refuses a bad one before a FILE is read
            return verb(store=store, **arguments)

    return store_file(listed_last(call, at))


where = click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Only points that match, as in 'population>=1e5 or label in FR,BE'. Can be repeated.",
)

point = click.option(
    "--point", metavar="X,Y,...", help="Coordinates in axis order, or by name: lon=2.29,lat=48.86."
)

history = click.option("--history", is_flag=True, help="Keep every version from now on.")
dry_run = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")

p = click.option("-p", "--p", type=float, metavar="ORDER", help="Minkowski order, from 1 to inf.")

k = click.option(
    "-k",
    "--k",
    type=POSITIVE,
    default=1,
    show_default=True,
    metavar="N",
    help="How many neighbours.",
)

workers = click.option(
    "--workers", type=POSITIVE, metavar="N", help="Threads to search with.  [default: every core]"
)

limit = click.option("--limit", type=POSITIVE, metavar="N", help="Only the closest N.")


def radius(*, required: bool) -> Decorator:
    """`--radius`, of a search."""
    text = "The greatest distance, inclusive, in the store's unit: km by default on a sphere."
    return click.option("-r", "--radius", type=float, required=required, metavar="R", help=text)


def around_stored(verb: Verb) -> Verb:
    """Add the options of a search whose queries are stored points."""
    match = click.option(
        "--match",
        multiple=True,
        metavar="FIELD",
        callback=lambda context, option, fields: fields or None,
        help="Each point finds only those that equal it in this field. Can be repeated.",
    )
    return where(match(p(workers(verb))))


output_format = click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS),
    default=lambda: "table" if sys.stdout.isatty() else "csv",
    help="[default: table on a terminal, csv in a pipe]",
)


def output(verb: Verb) -> Verb:
    """Add `--format` and `-o` to a verb that receives `store`. It also receives `out: Output`."""

    @functools.wraps(verb)
    def call(store: kdstore.Store, form: str, output: str | None, **arguments: Any) -> Any:
        path = None if output == "-" else output
        if path and not is_given("form"):
            form = files.result_format(path)
        elif path and form == "table":
            raise click.UsageError("a table is for a terminal; leave out --format or -o.")
        return verb(store=store, out=Output(store, form, path), **arguments)

    return output_format(_output_file(call))


def is_given(name: str) -> bool:
    """Whether an option was on the command line."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


_output_file = click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="Write to a .csv, .json, .jsonl, .geojson, .parquet or .gpkg file.",
)

# The verb receives `rule`: keyword arguments for `Store.classify`.
voting = group(
    "rule",
    k=click.option(
        "-k",
        "--k",
        type=POSITIVE,
        metavar="N",
        help="Neighbours that vote.  [default: as tuned, or 5]",
    ),
    radius=click.option(
        "-r", "--radius", type=float, metavar="R", help="Only points within this distance vote."
    ),
    weights=click.option("--weights", type=WEIGHTS, help="[default: as tuned, or uniform]"),
    p=p,
)

class_weight = click.option(
    "--class-weight",
    metavar="balanced|none|LABEL=W,...",
    help="Multiplies each vote.  [default: as tuned, or none]",
)

reject = click.option(
    "--reject", type=float, metavar="SHARE", help="Give no answer above this novelty, as in 0.99."
)


def _indexed_keys(text: str) -> list[str] | None:
    if text == "auto":
        return None
    return [] if text == "none" else [key.strip() for key in text.split(",")]


def _period(text: str) -> float | None:
    return None if text.lower() in ("", "none") else float(text)


# The verb receives `settings`: keyword arguments for `kdstore.create`.
new_store = group(
    "settings",
    metric=click.option(
        "--metric",
        type=click.Choice(get_args(Metric)),
        help="[default: euclidean, or haversine for axes named like lat and lon]",
    ),
    unit=click.option(
        "--unit",
        type=click.Choice(get_args(Unit)),
        help="Of distances under haversine.  [default: km, or deg for ra and dec]",
    ),
    crs=click.option("--crs", metavar="CODE", help="Of projected points, as in EPSG:27700."),
    scale=click.option("--scale", type=NUMBERS, metavar="A,B,...", help="One divisor per axis."),
    period=click.option(
        "--period",
        type=ListOf(click.types.convert_type(_period)),
        metavar="A,B,...",
        help="After which each axis wraps, or none, as in 24,none.",
    ),
    dtype=click.option(
        "--dtype",
        type=click.Choice(get_args(DType)),
        help="How coordinates are kept.  [default: float64]",
    ),
    split=click.option(
        "--split",
        type=click.Choice(get_args(Split)),
        help="How a node picks its axis.  [default: range]",
    ),
    leaf_size=click.option(
        "--leaf-size", type=POSITIVE, metavar="N", help="The most points in one leaf."
    ),
    id_type=click.option("--id-type", type=_ID_TYPE, help="[default: as the first ids are]"),
    label_type=click.option(
        "--label-type",
        type=_ID_TYPE,
        help="[default: as the first labels are]",
    ),
    index=click.option(
        "--index",
        type=_indexed_keys,
        metavar="KEY,...|none|auto",
        help="The meta keys that the tree carries, for quick filters.  [default: auto]",
    ),
)

# The verb receives `reading`: keyword arguments for `kdstore.files.ReadOptions`.
reading = group(
    "reading",
    format=click.option(
        "--input-format",
        "format",
        type=click.Choice(READ_FORMATS),
        help="The file's format.  [default: detected]",
    ),
    encoding=click.option(
        "--encoding", metavar="NAME", help="The file's encoding, as in cp1252.  [default: detected]"
    ),
    delimiter=click.option(
        "--delimiter", metavar="CHAR", help="What separates cells.  [default: detected]"
    ),
    decimal=click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: detected]"
    ),
    sheet=click.option("--sheet", metavar="NAME", help="Which sheet of a workbook."),
    layer=click.option("--layer", metavar="NAME", help="Which layer of a GIS file."),
    missing=click.option(
        "--missing",
        multiple=True,
        metavar="MARK",
        help="A cell that stands for none, as in -999. Can be repeated.",
    ),
    header=click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row names the columns.  [default: detected]",
    ),
    skip_lines=click.option(
        "--skip-lines", type=click.IntRange(min=0), metavar="N", help="Ignore the first N lines."
    ),
    skip_bad_rows=click.option(
        "--skip-bad-rows",
        is_flag=True,
        default=None,
        help="Leave out rows that can't be read, and report them.",
    ),
)
