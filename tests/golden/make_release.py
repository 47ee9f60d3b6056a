"""Writes the golden files of the installed release: `python tests/golden/make_release.py OUTPUT_DIRECTORY`.

`home/` is a FOURDIFF_HOME and `export/` an export. `expected/` holds the images that they predict, and the losses and
validation scores of the steps that follow each checkpoint. Run it with `tests` on PYTHONPATH.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from fourdiff_platform.cli import main
from helpers.captures import walk, write_transforms
from helpers.golden import CHECKPOINT_STEP, MODELS, RUNS, predict_golden_image, resume_golden_run

STUDY = "variants: {a: {}, b: {optimizer.lr: 1e-3}}"


def run_command(command: str) -> None:
    main(command.split())


def write_home(work_directory: Path) -> None:
    common = f"--preset tiny --steps {CHECKPOINT_STEP} --optimizer.decay-steps 20 --log-every 1 --precision fp32"
    write_transforms(work_directory / "capture", walk(8))
    run_command(
        f"ingest {work_directory}/capture capture --size 32 --sources 2 --min-baseline 0.05 --min-overlap 0.2 "
        "--val-share 0.25 --test-share 0.15 --gap 0.01"
    )
    run_command("rooms around --layout around --size 32 --train-rooms 2 --val-rooms 1 --test-rooms 1 --frames 2")
    run_command(f"train {common} --local --name plus --data around --model.method plus --model.draft.width 12")
    run_command("cache --preset tiny --local --data capture --features --precision fp32")
    run_command(f"train {common} --local --name cached --data capture")
    (work_directory / "study.yaml").write_text(STUDY)
    run_command(
        f"sweep {work_directory}/study.yaml {common} --name rates --data around --model.method pix2pix "
        "--model.pix2pix.width 1 --test.lpips false --test.dists false --test.clip false"
    )
    run_command("promote plus")
    run_command(f"export plus {work_directory}/export")


def write_release(output_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work_directory = Path(temporary)
        os.environ["FOURDIFF_HOME"] = str(work_directory / "home")
        write_home(work_directory)
        ignore = shutil.ignore_patterns("tensorboard", "samples", "workers", "tables", "ray", "tune", "*.html", "*.png")
        for name in ("home", "export"):
            shutil.copytree(work_directory / name, output_directory / name, ignore=ignore)
        expected_directory = output_directory / "expected"
        expected_directory.mkdir()
        for name in MODELS:
            predict_golden_image(work_directory, name).save(expected_directory / f"{name}.png")
        logs = {name: resume_golden_run(name) for name in RUNS}
        (expected_directory / "next_steps.json").write_text(json.dumps(logs, indent=1))


if __name__ == "__main__":
    write_release(Path(sys.argv[1]))
