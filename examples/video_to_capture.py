"""Makes a COLMAP capture of a video of a still scene: `python video_to_capture.py phone.mp4 FOLDER`."""

import argparse
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image

from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.videos import Video

LONGEST_SIDE = 960


def save_frames(file: Path, folder: Path, most: int) -> int:
    video = Video.open(Location.of(file))
    folder.mkdir(parents=True)
    chosen = set(np.linspace(0, len(video.times) - 1, most).round().astype(int).tolist())
    for number, pixels in enumerate(video.read(range(len(video.times)))):
        if number in chosen:
            image = Image.fromarray(pixels)
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            image.save(folder / f"{number:06d}.jpg", quality=95)
    return len(chosen)


def locate_frames(folder: Path) -> int:
    """Keeps the largest model, where the frames do not all join up."""
    database, images = folder / "database.db", folder / "images"
    pycolmap.extract_features(database, images, camera_mode=pycolmap.CameraMode.SINGLE)
    pycolmap.match_sequential(database)
    if not (models := pycolmap.incremental_mapping(database, images, folder / "parts")):
        raise SystemExit("No frames could be located. Film again, moving sideways and slowly, with detail in view.")
    largest = max(models.values(), key=lambda model: model.num_reg_images())
    (folder / "sparse").mkdir()
    largest.write(folder / "sparse")
    return largest.num_reg_images()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("folder", type=Path, help="A new folder.")
    parser.add_argument("--frames", type=int, default=400, help="How many to keep, evenly spaced.")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists. Name a new folder.")
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    saved = save_frames(options.video, options.folder / "images", options.frames)
    print(f"Located {locate_frames(options.folder)} of {saved} frames. Next: fourdiff ingest {options.folder} NAME")
