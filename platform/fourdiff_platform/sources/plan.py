"""What a source hands to the ingest job."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fourdiff_platform.store.manifest import Drop
from fourdiff_platform.store.pairs import Pair


@dataclass(frozen=True)
class Unit:
    """The work that one task does and that is never done twice: a take, or a few small ones."""

    name: str
    inputs: dict[str, Any]  # what it is made from, such as files' stamps. A new or changed entry has it made again.
    read: Callable[[], Iterator[Pair | Drop]]
    unusable: Drop | None = None  # set when the listing of files already shows that it can give nothing


@dataclass(frozen=True)
class IngestPlan:
    settings: dict[str, Any]  # a store holds pairs of one set of settings; `source` names the kind
    in_metres: bool
    units: list[Unit]
    dropped: list[Drop] = field(default_factory=list)
    has_wearer: bool = True
