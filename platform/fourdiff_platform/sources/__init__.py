"""Where pairs come from. Each source is a package with its `settings.py`, and a `source.py` that plans its ingest."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from fourdiff_platform.sources.capture.settings import CaptureSettings
from fourdiff_platform.sources.egoexo4d.settings import EgoExo4DSettings
from fourdiff_platform.sources.listing.settings import ListingSettings
from fourdiff_platform.sources.rooms.settings import RoomsSettings

if TYPE_CHECKING:
    from fourdiff_platform.sources.plan import IngestPlan


class Source(NamedTuple):
    name: str  # of its package, and in a store's settings
    title: str
    settings: Any

    @property
    def plan(self) -> Callable[..., IngestPlan]:
        """Takes the files' location, if the source has files, and the settings."""
        return getattr(import_module(f"{__name__}.{self.name}.source"), f"plan_{self.name}")


SOURCES = {
    source.name: source
    for source in (
        Source("egoexo4d", "Ego-Exo4D", EgoExo4DSettings),
        Source("listing", "a listing", ListingSettings),
        Source("capture", "a capture", CaptureSettings),
        Source("rooms", "synthetic rooms", RoomsSettings),
    )
}
