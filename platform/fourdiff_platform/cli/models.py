"""Commands that use a trained model."""

from argparse import BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING, Any

from fourdiff_core.config import MAX_VIEWS, check_steps, check_views
from fourdiff_core.errors import InputError
from fourdiff_core.settings import build, leaves
from fourdiff_platform.cli.parsing import RUN, add_trust, add_which, command, given_settings, whole_number
from fourdiff_platform.serving.limits import TOKEN
from fourdiff_platform.serving.settings import ServeSettings

if TYPE_CHECKING:
    from fourdiff_platform.io.locations import Location
    from fourdiff_platform.runs.models import SavedModel

# Each kind of prediction, by the flag that asks for it, with the other flags that it takes.
_LENSES = ("exo_K", "exo_fov", "ego_K", "ego_fov")
_KINDS = {
    "trajectory": ("exo", "exo_from_world", "truth", "steady", *_LENSES),
    "exo": ("exo_depth", "exo_from_world", "ego_from_exo", "head", "target", *_LENSES),
    "take": ("data", "camera", "fps", "views", "steady"),
    "data": ("split", "pairs", "views"),
}
_PLAIN_VIDEO = ("exo", "exo_from_world", "target", "truth", "steady", *_LENSES)  # --exo with a video and no trajectory


def add_commands(commands: Any) -> None:
    parser = command(commands, export)
    parser.add_argument("run", metavar="RUN", help=RUN)
    parser.add_argument("folder", metavar="DIR", help="A folder, an s3:// URI, or hf://user/repo to publish it.")
    parser.add_argument("--public", action="store_true", help="On the Hub, let anyone see it. Default: private.")
    add_which(parser)

    parser = command(commands, predict)
    parser.add_argument("run", metavar="RUN", help=RUN)
    add_trust(parser)
    parser.add_argument("--out", default="predictions", help="A folder, or a video's .mp4 file. Default: predictions.")
    parser.add_argument("--seed", type=whole_number(0, 2**32 - 1), default=0)
    parser.add_argument("--steps", type=whole_number(0, 1000), help="Sampling steps. For plus, 0 gives the draft.")
    add_which(parser)
    group = parser.add_argument_group(
        "from a photograph or a video", "A matrix is JSON or plain numbers, in a file or not. A pose may be 3x4."
    )
    group.add_argument("--exo", metavar="FILE", action="append", help="Repeat it, and its cameras, for several views.")
    group.add_argument("--exo-K", metavar="3x3", action="append", help="In pixels of the upright image.")
    group.add_argument(
        "--exo-fov", metavar="DEGREES", action="append", type=float, help="Across its width. Default: from EXIF."
    )
    group.add_argument("--exo-depth", metavar="FILE", action="append", help="A photograph's own measured depth.")
    group.add_argument(
        "--ego-from-exo", metavar="4x4", action="append", help="For a photograph. Default: the wearer is looked for."
    )
    group.add_argument(
        "--exo-from-world",
        metavar="4x4",
        action="append",
        help="Each calibrated camera's pose, so one wearer's will do.",
    )
    group.add_argument("--head", metavar="U,V[,Z]", help="Instead of that: the wearer's pixel, and perhaps its depth.")
    group.add_argument("--target", metavar="U,V[,Z]", help="What the wearer looks at.")
    group.add_argument(
        "--trajectory",
        metavar="Nx4x4",
        action="append",
        help="For a video: ego_from_exo of each frame, or keyframes. Default: the wearer is tracked.",
    )
    group.add_argument(
        "--steady", action=BooleanOptionalAction, help="Let a video's frames share what they see. Default: yes."
    )
    group.add_argument("--truth", metavar="VIDEO", help="The real ego video, to show beside the generated one.")
    group.add_argument("--ego-K", metavar="3x3", help="In pixels of the output. Default: the training data's.")
    group.add_argument("--ego-fov", metavar="DEGREES", type=float, help="Instead of --ego-K.")
    group = parser.add_argument_group("from a store")
    group.add_argument("--data", metavar="STORE", help="Default: the run's own.")
    group.add_argument("--split", choices=("train", "val", "test"), help="Default: test, if it has pairs.")
    group.add_argument("--pairs", type=whole_number(1, 200), help="Default: 8.")
    group.add_argument("--views", type=whole_number(1, MAX_VIEWS), help="Exo views of each instant. Default: 1.")
    group.add_argument("--take", help="Make a video of this take.")
    group.add_argument("--camera", help="Of the take. Default: its first.")
    group.add_argument(
        "--fps", type=whole_number(1, 120), help="Default: real time for Ego-Exo4D and rooms, and otherwise 2."
    )

    parser = command(commands, promote)
    parser.add_argument("run", metavar="RUN", help=RUN)
    add_trust(parser)

    parser = command(commands, serve)
    parser.add_argument(
        "run", metavar="RUN", nargs="?", help="Default: the promoted run, the latest finished one, or zero-shot."
    )
    parser.add_argument("--host", default="127.0.0.1", help=f"Default: 127.0.0.1. Any other needs {TOKEN}.")
    parser.add_argument("--port", type=whole_number(1, 65535), default=8000, help="Default: 8000.")
    parser.add_argument(
        "--trust-code",
        dest="setting:trust_code",
        action="store_true",
        help=leaves(ServeSettings)["trust_code"].description,
    )
    parser.add_settings(leaves(ServeSettings), "settings", defaults=False)


def export(options: Namespace) -> None:
    """Copy a run's model into a folder for `Pipeline.from_pretrained`, or publish it on the Hugging Face Hub."""
    from fourdiff_platform.io.locations import Location
    from fourdiff_platform.io.terminal import say
    from fourdiff_platform.runs.exports import export, publish
    from fourdiff_platform.runs.models import find_model

    to_hub = options.folder.startswith("hf://")
    if options.public and not to_hub:
        raise InputError("--public is for publishing on the Hub. Give hf://user/repo in place of the folder.")
    model = find_model(options.run, options.which)
    what = f"step {model.card.training.get('step')} of {model.name}"
    if to_hub:
        address = publish(model, options.folder, options.public)
        say(f"Published {what} at {address}, as a {'public' if options.public else 'private'} repository.")
    else:
        export(model, folder := Location.of(options.folder).reach())
        say(f"Exported {what} to {folder}.")


def predict(options: Namespace) -> None:
    """Generate ego views or an ego video, from your own files or from a store."""
    kind = _kind_of_prediction(options)
    from fourdiff_platform.io.home import store_location
    from fourdiff_platform.io.locations import Location
    from fourdiff_platform.prediction.pictures import predict_pairs, predict_photograph
    from fourdiff_platform.runs.models import find_model
    from fourdiff_platform.store.manifest import Manifest

    model, out = find_model(options.run, options.which, options.trust_code), Location.of(options.out).reach().lasting()
    check_steps(model.config, options.steps)
    check_views(model.config, views := len(options.exo or []) or options.views or 1)
    if kind == "exo":
        return predict_photograph(model, options, out)
    if kind in ("trajectory", "video"):
        return _predict_video(model, _recording(model, options), out, options)
    manifest = Manifest.open(store_location(options.data)) if options.data else model.own_manifest()
    if kind == "data":
        return predict_pairs(
            model, manifest, options.split, options.pairs or 8, out, options.seed, options.steps, views
        )
    from fourdiff_platform.prediction.footage import StoredTake

    _predict_video(model, StoredTake.open(manifest, options.take, options.camera, options.fps, views), out, options)


def _kind_of_prediction(options: Namespace) -> str:
    from fourdiff_platform.io.images import is_video

    given = [name for kind, more in _KINDS.items() for name in (kind, *more) if getattr(options, name) is not None]
    kind = next((kind for kind in _KINDS if kind in given), "data")
    if kind == "trajectory" and "exo" not in given:
        raise InputError("--trajectory needs the video that it belongs to, as --exo.")
    if kind == "exo" and any(map(is_video, options.exo)):
        for stray in (name for name in given if name not in _PLAIN_VIDEO):
            raise InputError(f"--{stray.replace('_', '-')} does not go with a video, whose poses are a --trajectory.")
        return "video"
    for stray in (name for name in given if name not in (kind, *_KINDS[kind])):
        owner = next(other for other in reversed(_KINDS) if stray in (other, *_KINDS[other]))
        remedy = f"does not go with --{kind}" if kind in given else f"needs --{owner}"
        remedy = "needs a video" if stray in ("truth", "steady") and kind != "take" else remedy
        raise InputError(f"--{stray.replace('_', '-')} {remedy}. `fourdiff predict --help` groups the flags.")
    return kind


def _recording(model: SavedModel, options: Namespace) -> Any:
    from fourdiff_platform.io.locations import Location
    from fourdiff_platform.prediction.cameras import exo_lenses, lens, rig, trajectory
    from fourdiff_platform.prediction.footage import Recording, Video

    given, cameras = options.trajectory or [], rig(options.exo_from_world, len(options.exo))
    if len(given) != len(options.exo) and not (cameras and len(given) <= 1):
        raise InputError("Give --trajectory once for each --exo, in the same order; or else --exo-from-world for each.")
    if model.config.needs_depth():
        raise InputError(f"{model.name} needs measured depth, which a video lacks. Use a model that estimates its own.")
    exo = [Video.open(Location.of(file).reach()) for file in options.exo]
    exo_K = exo_lenses(options.exo_K, options.exo_fov, [video.size for video in exo])
    ego_K = lens("ego", options.ego_K, options.ego_fov, (model.config.size,) * 2)
    truth = Video.open(Location.of(options.truth).reach()) if options.truth else None
    poses = [trajectory(text, video.times) for text, video in zip(given, exo, strict=False)]
    if cameras and len(poses) == 1:
        poses = [poses[0] @ first_from_exo for first_from_exo in cameras]
    return Recording(exo, exo_K, poses, ego_K, truth)


def _predict_video(model: SavedModel, footage: Any, out: Location, options: Namespace) -> None:
    from fourdiff_platform.io.locations import Location
    from fourdiff_platform.prediction.cameras import point, rig
    from fourdiff_platform.prediction.tracking import tracked
    from fourdiff_platform.prediction.video import predict_video
    from fourdiff_platform.prediction.workers import Workers

    out = out if out.name.lower().endswith(".mp4") else out / "ego.mp4"
    if out in footage.locations:
        raise InputError(f"--out would overwrite the input {out}. Name another file.")
    workers = Workers(model, footage)
    if options.exo and not options.trajectory:
        target = point("target", options.target, footage.exo[0].size) if options.target else None
        cameras = rig(options.exo_from_world, len(options.exo)) or []
        footage = tracked(footage, workers, cameras, target, Location.of(f"{str(out)[:-4]}.trajectory.json"))
    predict_video(workers, footage, out, options.seed, options.steps, options.steady is not False)


def promote(options: Namespace) -> None:
    """Choose the run or sweep whose best checkpoint is served. Running servers change to it by themselves."""
    from fourdiff_platform.io.terminal import say
    from fourdiff_platform.runs.promotion import promote

    say(f"Promoted {options.run}. Servers of this FOURDIFF_HOME will load {promote(options.run, options.trust_code)}.")


def serve(options: Namespace) -> None:
    """Serve the best checkpoint over HTTP, with a page to try it on."""
    settings = build(ServeSettings, given_settings(options))
    from fourdiff_platform.serving.server import run_server

    run_server(options.run, options.host, options.port, settings)
