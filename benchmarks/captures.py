"""How the ingest of a capture grows with its frames: `python -m benchmarks.captures`.

The camera wanders through one room, so every frame has ever more neighbours. The images are tiny, and all one file.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.capture.settings import CaptureSettings
from fourdiff_platform.sources.capture.source import plan_capture
from fourdiff_platform.store.shards import write_shards


def write_capture(folder: Path, count: int) -> None:
    Image.new("RGB", (48, 32)).save(folder / "image.jpg")
    Image.fromarray(np.full((32, 48), 2500, np.uint16)).save(folder / "depth.png")
    at = np.arange(count) / 100
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, 3] = np.stack([4 * np.sin(0.37 * at), 0.3 * np.sin(1.7 * at), 4 * np.sin(0.53 * at)], axis=1)
    poses[:, :3, :3] = Rotation.from_euler("YX", np.stack([0.9 * at, 0.2 * np.sin(2.3 * at)], axis=1)).as_matrix()
    frames = []
    for number, pose in enumerate(poses):
        (folder / f"{number}.jpg").hardlink_to(folder / "image.jpg")
        frames.append({"file_path": f"{number}.jpg", "depth_file_path": "depth.png", "transform_matrix": pose.tolist()})
    (folder / "transforms.json").write_text(json.dumps({"w": 48, "h": 32, "fl_x": 40, "frames": frames}))


def main() -> None:
    for count in (1250, 5000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            write_capture(Path(folder), count)
            start = time.process_time()
            plan = plan_capture(Location.of(folder), CaptureSettings())
            planned, pairs = time.process_time(), 0
            for unit in plan.units:
                pairs += sum(shard.rows for shard in write_shards(Location.of(folder) / "store", unit.read()))
            written = time.process_time()
        near = sum(drop.count for drop in plan.dropped if drop.lost == "frame")
        print(
            f"{count} frames, {near} of them left out, {pairs} pairs: "
            f"{planned - start:.1f} s of CPU to choose them and {written - planned:.1f} s to write them"
        )


if __name__ == "__main__":
    main()
