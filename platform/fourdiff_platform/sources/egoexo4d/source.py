"""Which takes of a download to ingest. takes.json is the authority: other files name takes that were never released."""

import unicodedata
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from fourdiff_core.errors import InputError
from fourdiff_core.settings import suggestion
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.sources.egoexo4d.catalog import inside, resolve
from fourdiff_platform.sources.egoexo4d.problems import BadData, Download, damaged, missing
from fourdiff_platform.sources.egoexo4d.settings import PAPER_ACTIVITIES, EgoExo4DSettings
from fourdiff_platform.sources.egoexo4d.take import read_take
from fourdiff_platform.sources.plan import IngestPlan, Unit
from fourdiff_platform.store.manifest import SPLITS, Drop

Entry = dict[str, Any]
ACTIVITIES = (*PAPER_ACTIVITIES, "Dance", "Rock Climbing", "Soccer")


def plan_egoexo4d(root: Location, settings: EgoExo4DSettings) -> IngestPlan:
    entries, splits = _read_metadata(root)
    settings = _normalised(settings, entries)
    activities, include, exclude = (set(names) for names in (settings.activities, settings.include, settings.exclude))
    chosen, dropped = [], []
    for entry in sorted(entries, key=lambda entry: entry["take_name"]):
        name, split = entry["take_name"], splits.get(entry["take_uid"])
        activity = entry["parent_task_name"]
        if name in exclude or (include and name not in include):
            continue
        if not activities & {"all", activity}:
            if activity not in ACTIVITIES:  # perhaps one that was asked for, misspelt
                dropped.append(Drop(name, "take", "unknown activity", f"takes.json calls it {activity!r}."))
        elif entry.get("is_dropped") is True:
            dropped.append(Drop(name, "take", "withdrawn by the dataset", "takes.json marks it is_dropped."))
        elif split not in SPLITS:
            dropped.append(Drop(name, "take", "in no split", f"{root / 'annotations/splits.json'} gives it none."))
        elif split in settings.splits:
            chosen.append((entry, split))
    if not chosen and not dropped:
        found = ", ".join(sorted({entry["parent_task_name"] for entry in entries}))
        raise InputError(f"No take fits --activities, --splits, --include and --exclude. {root} has: {found}.")
    unreleased = sorted(splits.keys() - {entry["take_uid"] for entry in entries})
    if unreleased:
        dropped.append(
            Drop(unreleased[0], "take", "never released", "only splits.json names it.", count=len(unreleased))
        )

    folders = (root / "annotations/ego_pose" / split / "camera_pose" for split in SPLITS)
    annotated = {file.name: (file, stamp) for folder in folders for file, stamp in folder.stamps().items()}
    units = concurrently(lambda item: _unit(root, *item, settings, annotated), chosen)
    return IngestPlan({"source": "egoexo4d", **asdict(settings)}, in_metres=True, units=units, dropped=dropped)


def _read_metadata(root: Location) -> tuple[list[Entry], dict[str, str]]:
    download = Download(root)
    if (root / "metadata.json").size() and (version := (root / "metadata.json").read_json().get("version")) != "v2":
        remedy = "Download it into a new folder, with `--release v2` on each `egoexo` command."
        raise InputError(f"{root} is Ego-Exo4D {version}; fourdiff reads v2. {remedy}")

    def read(file: Location) -> Any:
        try:
            return file.read_json()
        except FileNotFoundError:
            detail = missing(file).explained(download)
            raise InputError(f"{root} is not a whole Ego-Exo4D download: {detail}") from None
        except InputError as error:
            raise InputError(damaged(file, str(error).removeprefix(f"{file} is ")).explained(download)) from None

    entries, splits = read(root / "takes.json"), read(root / "annotations/splits.json")
    named = isinstance(entries, list) and all(
        isinstance(entry, dict) and isinstance(entry.get("take_name"), str) and isinstance(entry.get("take_uid"), str)
        for entry in entries
    )
    if not named or len({entry["take_name"] for entry in entries}) != len(entries):
        raise InputError(
            damaged(root / "takes.json", "it must list takes, each with its own name and uid").explained(download)
        )
    if not isinstance(splits, dict) or not isinstance(splits.get("take_uid_to_split"), dict):
        raise InputError(damaged(root / "annotations/splits.json", "it has no take_uid_to_split").explained(download))
    spellings = {_folded(name): name for name in ACTIVITIES}
    for entry in entries:
        activity = unicodedata.normalize("NFKC", str(entry.get("parent_task_name")))
        entry["parent_task_name"] = spellings.get(_folded(activity), activity)
    return entries, splits["take_uid_to_split"]


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()


def _normalised(settings: EgoExo4DSettings, entries: list[Entry]) -> EgoExo4DSettings:
    """With takes and activities by their own names, sorted, so that two spellings of one choice compare equal."""
    takes = {entry[key].lower(): entry["take_name"] for entry in entries for key in ("take_name", "take_uid")}
    known = {"all", *ACTIVITIES, *(entry["parent_task_name"] for entry in entries)}

    def names(flag: str, given: Iterable[str], by_spelling: dict[str, str]) -> tuple[str, ...]:
        given = [name for item in given for name in _expand(item, flag)]
        for name in given:
            if name.lower() not in by_spelling:
                raise InputError(
                    f"--{flag}: takes.json has no {name!r}.{suggestion(name, sorted(by_spelling.values()))}"
                )
        return tuple(sorted({by_spelling[name.lower()] for name in given}))

    return replace(
        settings,
        activities=names("activities", settings.activities, {name.lower(): name for name in known}),
        splits=tuple(split for split in ("train", "val", "test") if split in settings.splits),
        include=names("include", settings.include, takes),
        exclude=names("exclude", settings.exclude, takes),
    )


def _expand(item: str, flag: str) -> list[str]:
    if not item.startswith("@"):
        return [item]
    try:
        lines = Location.of(item[1:]).read().decode("utf-8-sig").splitlines()
    except (FileNotFoundError, UnicodeDecodeError) as error:
        raise InputError(f"--{flag}: cannot read {item[1:]} as UTF-8 text: {error}") from None
    names = [name for line in lines if (name := line.partition("#")[0].strip())]
    if not names and flag != "exclude":
        raise InputError(f"--{flag}: {item[1:]} is empty. It needs one name a line.")
    return names


def _unit(
    root: Location, entry: Entry, split: str, settings: EgoExo4DSettings, annotated: dict[str, tuple[Location, str]]
) -> Unit:
    name = entry["take_name"]
    records = [record for record in (entry, entry.get("capture")) if isinstance(record, dict)]
    capture_uid = next((record["capture_uid"] for record in records if record.get("capture_uid")), None)
    download = Download(root, name, entry["take_uid"], capture_uid)
    try:
        folder = inside(root, entry["root_dir"])
        present = folder.stamps(recursive=True)
        camera_pose, camera_pose_stamp = annotated.get(f"{entry['take_uid']}.json", (None, ""))
        take = resolve(download, entry, split, settings, present, camera_pose)
    except BadData as problem:
        return Unit(name, {}, lambda: iter(()), problem.costs("take", download))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        return Unit(name, {}, lambda: iter(()), Drop(name, "take", "bad entry in takes.json", repr(error)))
    if camera_pose:
        present[camera_pose] = camera_pose_stamp
    if present and (stamp := take.timesync.stamp()):
        present[take.timesync] = stamp
    inputs: dict[str, Any] = {
        file.uri.removeprefix(root.uri): present[file] for file in take.files() if file in present
    }
    inputs["entry"] = f"{split} {take.scene} {take.activity} {take.frames} {take.first_row}"
    absent = take.first_missing(present)
    return Unit(name, inputs, partial(read_take, take, settings), absent.costs("take", download) if absent else None)
