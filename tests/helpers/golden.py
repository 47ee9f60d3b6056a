"""The computations whose results a release's golden files record."""

import warnings

from PIL import Image

from fourdiff_platform import load, train
from fourdiff_platform.runs.log import read_log
from helpers.captures import K, film, lens_rays, pose

CHECKPOINT_STEP = 6
NEXT_STEP_COUNT = 6
RUNS = ("plus", "cached")
MODELS = (*RUNS, "rates", "export")
RECORDED_VALUES = ("loss", "draft", "holes", "pose", "coverage", "val_psnr", "val_ssim")


def predict_golden_image(release_directory, name):
    """A `plus` model gets two views and no pose, so that its pose head and view fusion affect the image."""
    pipeline = load(release_directory / name if name == "export" else name, device="cpu", precision="fp32")
    cameras = [pose((0, 0, -1)), pose((0.4, 0, -1), yaw=-8)]
    images = [Image.fromarray(film(camera, lens_rays())[0]) for camera in cameras]
    with warnings.catch_warnings(action="ignore"):
        if name == "export":
            return pipeline(images, [K, K], exo_from_world=[pose((0, 0, 1)), pose((-0.4, 0, 1))], seed=1).ego
        return pipeline(images[0], K, pose((0.1, 0, -0.3), yaw=5), seed=1).ego


def resume_golden_run(name):
    """Returns the log lines of the steps after the run's checkpoint."""
    run = train(name=name, steps=CHECKPOINT_STEP + NEXT_STEP_COUNT, local=True)
    lines = [line for line in read_log(run) if line["step"] > CHECKPOINT_STEP]
    return [{key: line[key] for key in RECORDED_VALUES if key in line} for line in lines]
