"""The API's requests. No field is ever a path or a URL."""

import json
from typing import Any

import numpy as np
from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from fourdiff_core.config import MAX_VIEWS
from fourdiff_core.errors import InputError
from fourdiff_platform.io.images import DEPTH_FORMS, FORMAT_NAMES
from fourdiff_platform.serving.limits import MAX_BYTES, MAX_PIXELS, MAX_SAMPLES, MAX_STEPS

_IMAGE = f"A {FORMAT_NAMES} image of at most {MAX_PIXELS // 10**6} megapixels and {MAX_BYTES >> 20} MiB."


def _json_field(description: str, example: object) -> Any:
    return Field(None, description=description, max_length=4096, examples=[json.dumps(example)])


def _repeated_field(description: str) -> Any:
    return Field([], description=description, max_length=MAX_VIEWS)


class Upload(BaseModel):
    model_config = ConfigDict(extra="forbid")

    exo: UploadFile = Field(description=_IMAGE)


class View(BaseModel):
    """Photographs, their cameras, and where the wearer is. Only the photographs are needed."""

    model_config = ConfigDict(extra="forbid")

    exo: list[UploadFile] = _repeated_field(
        f"{_IMAGE} Pixels are those of it upright. For several views, repeat this field, and give exo_K and "
        "ego_from_exo as lists of matrices in the same order. A view whose pose is null is located against the first."
    )
    exo_id: list[str] = _repeated_field("Instead of exo: the id of a photograph that the server has kept.")
    keep: bool = Field(False, description="Keep these photographs in memory for a while, as /v1/photograph does.")
    exo_depth: list[UploadFile] = _repeated_field(
        f"Your own depth: {DEPTH_FORMS}. Give one for each view, and an empty file for a view that has none."
    )
    exo_K: str | None = _json_field("3 x 3 intrinsics, as JSON.", [[410, 0, 320], [0, 410, 213], [0, 0, 1]])
    exo_fov: list[float] = _repeated_field(
        "Instead of exo_K: degrees across the photograph's width, once for all views or once for each. With neither, "
        "it comes from EXIF, or is that of a phone's main camera."
    )
    ego_from_exo: str | None = _json_field("4 x 4 pose in metres, as JSON.", np.eye(4, dtype=int).tolist())
    exo_from_world: str | None = _json_field(
        "For several calibrated cameras: a list of their 4 x 4 poses in any one set of axes, as JSON. The first "
        "view's ego_from_exo is then enough, and a pose head looks for the wearer in all of them.",
        None,
    )
    head: str | None = _json_field(
        "Instead of a pose: the wearer's pixel [u, v] in the first photograph, or [u, v, z] with a depth. With "
        "neither, the server looks for the wearer.",
        [300, 90],
    )
    target: str | None = _json_field("What the wearer looks at, in the same form as head.", [420, 300])
    ego_K: str | None = _json_field("In pixels of the output. Default: the training data's.", None)
    ego_fov: float | None = Field(None, description="Instead of ego_K: degrees across the output.")

    def parsed(self) -> dict[str, Any]:
        """The fields that hold JSON, once all fields are seen to go together. It decodes no photograph."""
        given = {
            name: self._json(name) for name in ("exo_K", "ego_from_exo", "exo_from_world", "head", "target", "ego_K")
        }
        has = {name for name, value in given.items() if value is not None}
        if bool(self.exo) == bool(self.exo_id):
            raise InputError("exo is needed: upload a photograph, or else give its exo_id.")
        count = len(self.exo or self.exo_id)
        if "exo_K" in has and self.exo_fov:
            raise InputError("exo_K and exo_fov cannot both be given.")
        if len(self.exo_fov) not in (0, 1, count):
            raise InputError(f"exo_fov must be given once, or once for each exo, not {len(self.exo_fov)} times.")
        if len(self.exo_depth) not in (0, count):
            raise InputError("exo_depth must be given once for each exo. Send an empty file for a view that has none.")
        if "ego_from_exo" in has and has & {"head", "target"}:
            raise InputError("ego_from_exo cannot be given with head or target.")
        if "head" in has and "target" not in has:
            raise InputError("ego_from_exo is needed, or else a target to go with head.")
        if "ego_K" in has and self.ego_fov is not None:
            raise InputError("ego_K and ego_fov cannot both be given.")
        return given

    def _json(self, name: str) -> Any:
        try:
            return json.loads(getattr(self, name) or "null")
        except ValueError, RecursionError:
            raise InputError(
                f"{name} must be JSON: numbers in square brackets, and a list of rows for a matrix."
            ) from None


class Translate(View):
    seed: int = Field(0, ge=0, lt=2**32, description="Further samples take the seeds after it.")
    steps: int | None = Field(None, ge=0, le=MAX_STEPS, description="Sampling steps. For plus, 0 gives the draft.")
    samples: int = Field(1, ge=1, le=MAX_SAMPLES, description="With more than one, the answer is JSON.")
    prior: bool = Field(False, description="Answer in JSON, with the rendered prior.")
    depth: bool = Field(False, description="Answer in JSON, with the estimated depth.")
    seen: bool = Field(False, description="Answer in JSON, with the mask of what the cameras saw.")
    exact: bool = Field(False, description="Share no batch with other requests, which can change a grey level.")
