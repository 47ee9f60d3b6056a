"""3DiM has no settings beyond those of its denoiser."""

from dataclasses import dataclass

from fourdiff_core.methods.latent_diffusion.config import LatentDiffusionConfig


@dataclass(frozen=True)
class ThreeDiMConfig(LatentDiffusionConfig):
    method: str = "3dim"
