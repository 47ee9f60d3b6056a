"""What `fourdiff demo` trains."""

from fourdiff_platform.io.home import home
from fourdiff_platform.runs.presets import AROUND, AROUND_ROOMS, BUILT_IN_ROOMS
from fourdiff_platform.runs.run import run_at
from fourdiff_platform.runs.settings import Values, configure, preset_of
from fourdiff_platform.sources import SOURCES
from fourdiff_platform.store.manifest import manifest_numbers
from fourdiff_platform.training.preflight import run_folder


def demo_settings(given: Values, layout: str, local: bool) -> Values:
    """`given`, with the demo's own choices under it. A demo that has begun keeps those that it began with."""
    given = {"name": "demo" if layout == "behind" else f"demo-{layout}"} | given
    if (earlier := run_at(run_folder(given))) and earlier.last_step():
        return given
    given = {"model.method": "plus"} | given
    if layout == "behind" or given.get("data"):
        return given
    preset = preset_of(given)
    store = (home() / "data" / ("rooms-around" if preset == "demo" else f"rooms-around-{preset}")).reach()
    if preset == "demo" and given["model.method"] == "plus":
        given = AROUND | given
    configure(given)  # a mistake is refused before the rooms are made
    if not manifest_numbers(store):
        from fourdiff_platform.sources.ingest import ingest

        ingest(SOURCES["rooms"], {}, store, local=local, defaults=AROUND_ROOMS | BUILT_IN_ROOMS.get(preset, {}))
    return given | {"data": str(store)}
