"""The `fourdiff` command. Heavy libraries load only inside the command that needs them."""

import argparse
import sys
from collections.abc import Sequence

from fourdiff_core.errors import FourdiffError
from fourdiff_core.settings import UnknownSetting
from fourdiff_platform.cli import data, evaluation, inventory, models, training
from fourdiff_platform.cli.parsing import Parser, given_settings


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *given: object, **more: object) -> None:
        from fourdiff_platform.runs.software import label, this_software

        print(f"fourdiff {label(this_software())}")
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = Parser(
        prog="fourdiff", description="4DIFF: a third-person image and a pose in, the first-person image out."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="Show the version and the commit.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    training.add_demo(commands)
    for group in (data, training, evaluation, models, inventory):
        group.add_commands(commands)
    try:
        options, unknown = parser.parse_known_args(arguments)
        options.parser.refuse(unknown)
        try:
            options.command(options)
        except UnknownSetting as error:
            if error.name not in given_settings(options):
                raise
            raise options.parser.unknown_flag("--" + error.name.replace("_", "-"), error.hint) from None
    except FourdiffError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as interruption:
        sys.exit(getattr(interruption, "exit_code", 130))
