"""Commands that make and check pair stores."""

import io
import json
from argparse import BooleanOptionalAction, Namespace
from contextlib import nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any

from fourdiff_core.errors import InputError
from fourdiff_core.settings import build, leaves
from fourdiff_platform.cli.parsing import command, given_settings, whole_number
from fourdiff_platform.sources import SOURCES

if TYPE_CHECKING:
    from fourdiff_platform.store.manifest import Manifest

SOURCE = "The folder that holds takes.json; a .jsonl listing; or a capture, or a folder of them."
STORE = "A name under FOURDIFF_HOME/data, a path, or an s3:// URI."


def add_commands(commands: Any) -> None:
    parser = command(commands, rooms)
    parser.add_argument("store", metavar="STORE", help=STORE)
    parser.add_settings(leaves(SOURCES["rooms"].settings), "settings")

    parser = command(commands, ingest)
    parser.add_argument("source", metavar="SOURCE", help=SOURCE)
    parser.add_argument("store", metavar="STORE", help=STORE)
    parser.add_settings(leaves(SOURCES["egoexo4d"].settings), "for Ego-Exo4D")
    parser.add_settings(leaves(SOURCES["listing"].settings), "for a listing, with --size and --exo-size")
    parser.add_settings(leaves(SOURCES["capture"].settings), "for a capture, with --size, --exo-size and --metric")

    parser = command(commands, inspect)
    parser.add_argument("store", metavar="STORE", help=STORE)
    parser.add_argument("--out", metavar="FILE", help="The page. Default: inspect.html in the store.")
    parser.add_argument(
        "--pairs", type=whole_number(0, 200), default=4, help="Pairs shown from each split. Default: 4."
    )
    parser.add_argument(
        "--midas", action=BooleanOptionalAction, default=True, help="Estimate depth for pairs that have none."
    )
    parser.add_argument("--verify", action="store_true", help="First read every shard, and check it against its hash.")
    parser.add_argument("--json", action="store_true", help="Print only JSON, with the verdict as `poses`.")


def rooms(options: Namespace) -> None:
    """Make a store of synthetic rooms with true depth."""
    build(SOURCES["rooms"].settings, given_settings(options))
    from fourdiff_platform.io.home import store_location
    from fourdiff_platform.sources.ingest import ingest

    _summarise(ingest(SOURCES["rooms"], given_settings(options), store_location(options.store)))


def ingest(options: Namespace) -> None:
    """Make or extend a store from Ego-Exo4D, a pairs.jsonl listing, or nerfstudio, instant-ngp or COLMAP captures."""
    from fourdiff_platform.io.home import store_location
    from fourdiff_platform.io.locations import Location
    from fourdiff_platform.sources.recognition import recognise

    kind, source = recognise(Location.of(options.source).reach())
    flags = given_settings(options)
    if foreign := flags.keys() - leaves(kind.settings):
        raise InputError(f"--{min(foreign).replace('_', '-')} does not apply to {kind.title}. Leave it out.")
    build(kind.settings, flags)

    from fourdiff_platform.sources.ingest import ingest

    _summarise(ingest(kind, flags, store_location(options.store), source))


def inspect(options: Namespace) -> None:
    """Count a store's pairs, judge its poses by its images, and draw a page that shows the geometry."""
    from fourdiff_platform.io.home import store_location
    from fourdiff_platform.io.locations import Location
    from fourdiff_platform.store.manifest import Manifest

    manifest = Manifest.open(store_location(options.store))
    out = Location.of(options.out) if options.out else manifest.location / "inspect.html"
    with redirect_stdout(io.StringIO()) if options.json else nullcontext():
        if options.verify:
            _verify(manifest)
        from fourdiff_platform.evaluation.inspection import inspect

        found = inspect(manifest, out.lasting(), options.pairs, options.midas)
    if options.json:
        print(json.dumps(found, indent=1))


def _verify(manifest: Manifest) -> None:
    from fourdiff_platform.io.terminal import say
    from fourdiff_platform.store.shards import REMAKE, damaged_shards

    if problems := damaged_shards(manifest):
        lines = [f"{file} is {problem}." for file, problem in problems.items()]
        raise InputError("\n".join([*lines, f"Delete each damaged one. {REMAKE}"]))
    say(f"All {len(manifest.shards)} shards have their recorded hashes.")


def _summarise(manifest: Manifest) -> None:
    from fourdiff_platform.io.terminal import say
    from fourdiff_platform.sources.ingest import describe_drops
    from fourdiff_platform.store.manifest import SPLITS

    for line in describe_drops(manifest.dropped):
        say(line)
    pairs = ", ".join(f"{sum(shard.rows for shard in manifest.shards if shard.split == s)} {s}" for s in SPLITS)
    say(f"{manifest.location} (manifest {manifest.number}) holds {pairs} pairs. Check it with `fourdiff inspect`.")
