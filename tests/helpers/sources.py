"""Sources read in this process, without Ray."""

import json

import numpy as np

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.egoexo4d.settings import EgoExo4DSettings
from fourdiff_platform.sources.egoexo4d.source import plan_egoexo4d
from fourdiff_platform.store.manifest import Drop, Manifest
from fourdiff_platform.store.shards import write_shards


def read_plan(plan):
    items = [
        *plan.dropped,
        *(item for unit in plan.units for item in ([unit.unusable] if unit.unusable else unit.read())),
    ]
    return [item for item in items if not isinstance(item, Drop)], [item for item in items if isinstance(item, Drop)]


def read_tree(root, **settings):
    return read_plan(plan_egoexo4d(Location.of(str(root)), EgoExo4DSettings(**settings)))


def write_store(folder, pairs, in_metres=True):
    store = Location.of(str(folder))
    manifest = Manifest(store, 1, {"source": "listing"}, in_metres, list(write_shards(store, pairs)), [])
    manifest.write()
    return manifest


def write_listing(folder, pairs):
    """Returns the lines, for a test to change and save again."""
    folder.mkdir(exist_ok=True)
    lines = []
    for number, pair in enumerate(pairs):
        line = {}
        for name, value in pair._asdict().items():
            if isinstance(value, bytes):
                (folder / f"{number}-{name}.png").write_bytes(value)
                value = f"{number}-{name}.png"
            line[name] = value.tolist() if isinstance(value, np.ndarray) else value
        lines.append(line)
    save_lines(folder, lines)
    return lines


def save_lines(folder, lines):
    (folder / "pairs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def comparable(pairs):
    return [[np.float32(x).tolist() if isinstance(x, np.ndarray) else x for x in pair] for pair in pairs]


def upload(folder, target):
    for name in Location.of(folder).files(recursive=True):
        (target / name).copy_from(Location.of(folder) / name)
    return target


def write_office_listing(samples, directory):
    """Real photographs. Each target is a take of its own, so that the listing has three splits."""
    lines = [json.loads(line) for line in (samples / "office/test_pairs.jsonl").read_text().splitlines()]
    for number, line in enumerate(lines):
        line |= {name: str(samples / "office" / line[name]) for name in ("exo", "ego", "exo_depth")}
        line |= {"take": f"office-{line['frame']}", "split": ["train", "train", "val", "test"][number // 3 % 4]}
    directory.mkdir()
    save_lines(directory, lines)
