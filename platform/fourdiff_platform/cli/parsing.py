"""argparse, with a flag for each field of a settings dataclass."""

import argparse
import typing
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from fourdiff_core.errors import InputError
from fourdiff_core.methods import config_class, is_outside
from fourdiff_core.settings import Setting, leaves, suggestion

RUN = "A run's or a sweep's name, its or an export's folder or s3:// URI, hf://user/repo, or zero-shot."
_PREFIX = "setting:"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """`--batch_size` is `--batch-size`."""
        if args is not None:
            parts = (word.partition("=") for word in args)
            args = [
                (name.replace("_", "-") if name.startswith("--") else name) + sign + rest for name, sign, rest in parts
            ]
            if "--model.method" in self._option_string_actions:
                self._add_outside_settings(args)
        return super().parse_known_args(args, namespace)

    def _add_outside_settings(self, words: list[str]) -> None:
        """A method from outside the package has flags of its own. It may also be named by a file or a stored run."""
        words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
        for flag, method in pairwise(words):
            if flag == "--model.method" and is_outside(method):
                self.add_settings(leaves(config_class(method), "model."), f"settings of {method}")
        for flag in dict.fromkeys(words):
            if flag.startswith("--model.") and flag not in self._option_string_actions:
                name = _PREFIX + flag[2:].replace("-", "_")
                self.add_argument(
                    flag, dest=name, nargs="?", const="true", default=argparse.SUPPRESS, help=argparse.SUPPRESS
                )

    def refuse(self, unknown: list[str]) -> None:
        if unknown:
            word = unknown[0].partition("=")[0]
            known = [flag[2:] for action in self._actions for flag in action.option_strings if flag.startswith("--")]
            raise self.unknown_flag(word, suggestion(word.lstrip("-"), known))

    def unknown_flag(self, flag: str, hint: str) -> InputError:
        hint = hint.replace("_", "-").replace("mean ", "mean --").replace(" or ", " or --")
        return InputError(f"`{self.prog}` does not take {flag}.{hint} `{self.prog} --help` lists what it does.")

    def add_settings(
        self, settings: Mapping[str, Setting], title: str, defaults: bool = True, switches: Any = None
    ) -> None:
        group = self.add_argument_group(title)
        for name, field in settings.items():
            flag = "--" + name.replace("_", "-")
            if flag in self._option_string_actions:
                continue
            origin, kinds = typing.get_origin(field.type), typing.get_args(field.type)
            shape: dict[str, Any] = {"metavar": "|".join(map(str, kinds)) if origin is typing.Literal else "X"}
            if origin is tuple:
                shape["nargs"] = "+"
            elif bool in (field.type, *kinds):
                shape = {"action": switches} if switches else {"metavar": "true|false", "nargs": "?", "const": "true"}
            default = ", ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
            text = field.description.replace("%", "%%") + (
                f" Default: {default}." if defaults and default not in (None, "") else ""
            )
            group.add_argument(flag, dest=_PREFIX + name, default=argparse.SUPPRESS, help=text, **shape)


def command(commands: Any, function: Callable[[argparse.Namespace], None], name: str | None = None) -> Parser:
    """A subcommand named and described by its function."""
    parser = commands.add_parser(name or function.__name__, help=function.__doc__, description=function.__doc__)
    parser.set_defaults(command=function, parser=parser)
    return parser


def add_which(parser: Parser) -> None:
    parser.add_argument("--which", choices=("best", "last"), default="best", help="Checkpoint. Default: best.")


def add_trust(parser: Parser) -> None:
    text = "Run the outside code that RUN names. Runs in your own FOURDIFF_HOME do not need this."
    parser.add_argument("--trust-code", action="store_true", help=text)


def add_local(parser: Parser) -> None:
    text = "Work in this process, on one device and without Ray, so that print and breakpoint work."
    parser.add_argument("--local", action="store_true", help=text)


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name.removeprefix(_PREFIX): value for name, value in vars(options).items() if name.startswith(_PREFIX)}


def whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {highest}")
        return int(text)

    return parse
