"""The API's answers."""

import base64
import io
from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field
from torch import Tensor

from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.methods.method import Prediction
from fourdiff_core.methods.prior import HOLE
from fourdiff_platform.reports.sheets import depth_colours
from fourdiff_platform.serving.scene import Scene, own_fov

SHOWN_SIDE = 1280  # pixels of the copy of a photograph that the page shows


class Photograph(BaseModel):
    """A photograph as the server reads it."""

    id: str = Field(description="For exo_id.")
    width: int = Field(description="Of the upright photograph, in pixels.")
    height: int
    exo_fov: float = Field(description="Degrees across its width, to one decimal.")
    exo_fov_origin: Literal["exif", "assumed"] = Field(description='"exif" or "assumed".')
    picture: str = Field(description=f"A JPEG in base64, of up to {SHOWN_SIDE} pixels a side, that any browser shows.")
    model: dict[str, Any] = Field(description="What is being served.")

    @classmethod
    def of(cls, name: str, photograph: Image.Image, model: dict[str, Any]) -> Self:
        (fov, origin), shown = own_fov(photograph), photograph.copy()
        shown.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
        shown.save(file := io.BytesIO(), "JPEG", quality=90)
        return cls(
            id=name,
            width=photograph.width,
            height=photograph.height,
            exo_fov=round(fov, 1),
            exo_fov_origin=origin,
            picture=_text(file.getvalue()),
            model=model,
        )


class Pictures(BaseModel):
    """Images are PNG files in base64. What was not asked for, or what the model lacks, is null."""

    ego: list[str] = Field(description="One for each sample.")
    prior: str | None = Field(description="Black in its holes.")
    seen: str | None = Field(description="White where a camera saw the pixel of ego, and black where it was filled.")
    depth: str | None = Field(description="Of the exo image as the model framed it; near is bright.")
    depth_npy: str | None = Field(description="The same as z-depth in float32: a NumPy file in base64.")
    ego_from_exo: list[list[float]] = Field(description="The pose that was used, for the first view.")
    poses: list[list[list[float]]] = Field(description="The same for each view.")
    exo_fov: list[float] = Field(description="Degrees across each view's width.")
    head: list[float] | None = Field(description="As it was given or found. It is null if a pose was given.")
    target: list[float] | None = Field(description="Likewise.")
    confidence: float | None = Field(description="From 0 to 1, that there is a wearer, if a pose head looked for one.")
    remarks: list[str] = Field(description="Sentences to show to the user.")
    model: dict[str, Any] = Field(description="The model that made the pictures, as /v1/model describes it.")

    @classmethod
    def of(
        cls, scene: Scene, prediction: Prediction, parts: set[str], remarks: list[str], model: dict[str, Any]
    ) -> Self:
        """`parts` are those of "prior", "seen" and "depth" that are wanted."""
        prior, colours, array = prediction.prior, None, None
        if "depth" in parts and prediction.depth is not None:
            values = prediction.depth[0].numpy()
            np.save(file := io.BytesIO(), values)
            colours, array = _text(png(depth_colours(values))), _text(file.getvalue())
        return cls(
            ego=[_text(png(image)) for image in prediction.ego],
            prior=_text(png(prior.colour[0])) if prior and "prior" in parts else None,
            seen=_text(png((prior.coverage[0] >= HOLE).numpy())) if prior and "seen" in parts else None,
            depth=colours,
            depth_npy=array,
            ego_from_exo=scene.poses[0],
            poses=scene.poses,
            exo_fov=scene.exo_fov,
            head=scene.head,
            target=scene.target,
            confidence=scene.confidence,
            remarks=remarks,
            model=model,
        )


class Refusal(BaseModel):
    detail: str = Field(description="What was wrong. It begins with the field's name, if a field was.")


def png(image: Tensor | np.ndarray) -> bytes:
    """Lightly compressed, since a drag waits for it."""
    pixels = to_pixels(image) if isinstance(image, Tensor) else image
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
