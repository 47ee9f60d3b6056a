"""Commands that score models."""

from argparse import BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING, Any

from fourdiff_core.errors import InputError
from fourdiff_core.settings import build, leaves
from fourdiff_platform.cli.parsing import RUN, Parser, add_local, add_trust, add_which, command, given_settings
from fourdiff_platform.evaluation.settings import EvaluationSettings
from fourdiff_platform.runs.settings import layered

if TYPE_CHECKING:
    from fourdiff_platform.evaluation.evaluate import Scoring


def add_commands(commands: Any) -> None:
    parser = command(commands, evaluate)
    parser.add_argument("run", metavar="RUN", nargs="?", help=f"{RUN} Default: that of a bare `fourdiff train`.")
    parser.add_argument("--predictions", metavar="DIR", help="Score TAKE/CAMERA/FRAME.png in it, instead of a run.")
    _add_scoring_flags(parser)

    parser = command(commands, compare)
    parser.add_argument("runs", metavar="RUN", nargs="+", help=f"{RUN} Differences are from the first.")
    _add_scoring_flags(parser)


def _add_scoring_flags(parser: Parser) -> None:
    parser.add_argument("--data", metavar="STORE", help="Default: the store that it was trained on.")
    parser.add_argument("--out", metavar="DIR", help="Default: a folder in the run, or in FOURDIFF_HOME/reports.")
    parser.add_argument(
        "--save-predictions", action="store_true", help="Also write TAKE/CAMERA/FRAME.png for each pair."
    )
    for add in (add_which, add_trust, add_local):
        add(parser)
    parser.add_settings(leaves(EvaluationSettings), "the protocol", switches=BooleanOptionalAction)


def _scoring(options: Namespace) -> Scoring:
    settings = build(EvaluationSettings, given_settings(options))
    from fourdiff_platform.evaluation.evaluate import Scoring

    return Scoring(settings, options.data, options.out, options.which, options.trust_code, options.local)


def evaluate(options: Namespace) -> None:
    """Score a model or a folder of predictions, and write metrics.json, per-pair rows, tables and a report."""
    if options.predictions and (options.run or not options.data):
        raise InputError("--predictions takes the place of RUN, and needs --data STORE for the truth.")
    scoring = _scoring(options)
    from fourdiff_platform.evaluation.evaluate import evaluate_folder, evaluate_model

    if options.predictions:
        evaluate_folder(options.predictions, scoring)
    else:
        evaluate_model(options.run or _bare_run(), scoring, options.save_predictions)


def compare(options: Namespace) -> None:
    """Score several models on the same pairs, with a sweep's tables and the differences pair by pair."""
    scoring = _scoring(options)
    from fourdiff_platform.evaluation.compare import compare

    compare(options.runs, scoring, options.save_predictions)


def _bare_run() -> str:
    """That of a bare `fourdiff train`; where there is none, the latest finished run or sweep."""
    from fourdiff_platform.io.home import home
    from fourdiff_platform.runs.promotion import latest_finished
    from fourdiff_platform.runs.run import is_run
    from fourdiff_platform.training.preflight import run_folder

    location = run_folder(layered({}))
    return str(location if is_run(location) else latest_finished(home()) or location)
