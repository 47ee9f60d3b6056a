"""Reading a JSON file that fourdiff stored. Each kind of file has a format number of its own."""

import json
from typing import Any

from fourdiff_core.errors import InputError


class DamagedFile(InputError):
    """The file is not what fourdiff wrote. A file of a later format is not damaged."""


def parse_versioned(data: bytes, origin: object, supported: int, *keys: str) -> dict[str, Any]:
    """The file's contents, which must have the format `supported` and these `keys`."""
    try:
        saved = json.loads(data)
    except ValueError as error:
        raise DamagedFile(f"{origin} is damaged: it is not valid JSON ({error}). Restore it from a copy.") from None
    if not isinstance(saved, dict) or "format" not in saved:
        raise DamagedFile(f"{origin} was not written by fourdiff. Restore it, or remove it.")
    if saved["format"] != supported:
        raise InputError(f"{origin} has format {saved['format']}; this fourdiff reads {supported}. Upgrade it.")
    if missing := [key for key in keys if key not in saved]:
        raise DamagedFile(f"{origin} is damaged: it lacks {', '.join(missing)}. Restore it from a copy.")
    return saved
