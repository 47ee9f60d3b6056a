"""The settings of the autoencoder, the denoiser and the diffusion."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from fourdiff_core.config import Cacheable, DiffusionConfig, ModelConfig, Sampling, Solver
from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles
from fourdiff_core.networks.config import DenoiserConfig
from fourdiff_core.networks.pretrained import SD_VAE
from fourdiff_core.settings import setting

VAE_STRIDE = 8


@dataclass(frozen=True)
class LatentDiffusionConfig(ModelConfig):
    autoencoder: Literal["sd", "pixels"] = setting("sd", "Diffuse Stable Diffusion's latents, or folded pixels.")
    stride: int = setting(VAE_STRIDE, "Pixels along a latent cell's side; 8 for `sd`.", ge=1)
    denoiser: DenoiserConfig = field(default_factory=DenoiserConfig)
    diffusion: DiffusionConfig = field(default_factory=DiffusionConfig)

    def __post_init__(self) -> None:
        if self.uses_vae and self.stride != VAE_STRIDE:
            raise InputError(f"model.stride must be {VAE_STRIDE} with the `sd` autoencoder, not {self.stride}.")
        self.require_size(
            multiple_of=self.stride * self.denoiser.patch, because="model.stride times model.denoiser.patch"
        )

    @property
    def uses_vae(self) -> bool:
        return self.autoencoder == "sd"

    @property
    def grid(self) -> int:
        """Latent cells along the image's side."""
        return self.size // self.stride

    def frozen_weights(self) -> dict[str, HubFiles]:
        return {"autoencoder": SD_VAE} if self.uses_vae else {}

    def cacheable(self) -> dict[str, Cacheable]:
        return {"moments": Cacheable("sd", SD_VAE, "ego", (8, self.grid, self.grid))} if self.uses_vae else {}

    def sampling(self) -> Sampling:
        diffusion = self.diffusion
        solver = diffusion.solver if diffusion.objective == "noise" else "euler"
        return Sampling(diffusion.sample_steps, diffusion.train_steps, solver)

    def for_prediction(self, solver: Solver | None = None) -> Self:
        return replace(self, diffusion=replace(self.diffusion, solver=solver or self.diffusion.solver))
