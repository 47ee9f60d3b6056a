"""Commands that train models."""

from argparse import Namespace
from typing import Any

from fourdiff_core.methods import BUILT_IN
from fourdiff_core.settings import leaves
from fourdiff_platform.cli.parsing import Parser, add_local, command, given_settings
from fourdiff_platform.evaluation.settings import EvaluationSettings
from fourdiff_platform.runs.settings import TrainConfig, layered
from fourdiff_platform.sweeps.catalog import STUDIES, find_study
from fourdiff_platform.sweeps.paper import DEFAULT
from fourdiff_platform.sweeps.study import SweepSettings

_SETTINGS = leaves(TrainConfig) | {
    name: x for config, _ in reversed(BUILT_IN.values()) for name, x in leaves(config, "model.").items()
}


def add_demo(commands: Any) -> None:
    parser = command(commands, demo)
    text = "`around` is harder: four cameras surround a wearer who works at a table. Default: behind."
    parser.add_argument("--layout", choices=("behind", "around"), default="behind", help=text)
    _add_training_flags(parser)


def add_commands(commands: Any) -> None:
    parser = command(commands, cache)
    parser.add_argument("--features", action="store_true", help="Cache the encoder's features too: 512 KB a pair.")
    _add_training_flags(parser)

    _add_training_flags(command(commands, doctor))

    parser = command(commands, train)
    parser.add_argument("--dry-run", action="store_true", help="Show the plan and check access, without training.")
    _add_training_flags(parser)

    parser = command(commands, sweep)
    studies = f"{', '.join(STUDIES)}, or a YAML file. Default: {DEFAULT}."
    parser.add_argument("study", metavar="STUDY", nargs="?", default=DEFAULT, help=studies)
    parser.add_argument("--dry-run", action="store_true", help="List the trials and check access, without training.")
    parser.add_settings(
        leaves(SweepSettings), "the sweep, and its one evaluation; --name is the sweep's name", defaults=False
    )
    _add_training_flags(parser, local=False)


def _add_training_flags(parser: Parser, local: bool = True) -> None:
    parser.add_argument("--config", metavar="YAML", help="Settings, over those of the preset and of FOURDIFF_CONFIG.")
    if local:
        add_local(parser)
    parser.add_settings(_SETTINGS, "settings (`fourdiff train --dry-run` shows a preset's values)", defaults=False)


def demo(options: Namespace) -> None:
    """Make rooms, train a small `plus` model, score it and draw the results. Downloads nothing."""
    from fourdiff_platform.training.demo import demo_settings
    from fourdiff_platform.training.driver import train

    given = layered(given_settings(options), options.config, use_environment=False)
    run = train(demo_settings(given, options.layout, options.local), options.local)
    from fourdiff_platform.evaluation.evaluate import Scoring, evaluate_model

    settings = EvaluationSettings(lpips=run.metric == "lpips", dists=False, clip=False)
    evaluate_model(str(run.location), Scoring(settings, local=options.local))


def cache(options: Namespace) -> None:
    """Store the frozen networks' outputs for the training that the same flags describe."""
    from fourdiff_platform.training.caching import fill_caches
    from fourdiff_platform.training.preflight import make_rooms, manifest_for, resolve_request

    config, _, store = request = resolve_request(layered(given_settings(options), options.config))
    if request.needs_rooms:
        make_rooms(config, store, options.local)
    fill_caches(manifest_for(request), config.model, config.precision, options.features, options.local)


def doctor(options: Namespace) -> None:
    """Check every worker of the training that the same flags describe, time real steps, and estimate its cost."""
    from fourdiff_platform.training.doctor import doctor

    doctor(layered(given_settings(options), options.config), options.local)


def train(options: Namespace) -> None:
    """Train a model, or continue the run of that name."""
    from fourdiff_platform.training import driver

    given = layered(given_settings(options), options.config)
    (driver.dry_run if options.dry_run else driver.train)(given, options.local)


def sweep(options: Namespace) -> None:
    """Train a study's variants on Ray Tune, choose on validation data, and print the tables; or continue that."""
    from fourdiff_platform.sweeps.plan import SweepPlan

    plan = SweepPlan.of(find_study(options.study), given_settings(options), options.config)
    from fourdiff_platform.sweeps.sweep import sweep

    sweep(plan, options.dry_run)
