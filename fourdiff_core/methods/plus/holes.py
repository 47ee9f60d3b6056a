"""The denoiser of `plus`. It generates what the draft gets wrong where no camera saw, and changes nothing else."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.diffusion import TIME_SCALE
from fourdiff_core.methods.plus.config import DraftConfig, HolesConfig
from fourdiff_core.networks.folded_unet import Residual, conv, silent

RESIDUAL_SCALE = 0.1  # about the draft's error in a hole, so that what is diffused has about unit variance


class HoleDenoiser(nn.Module):
    def __init__(self, config: HolesConfig, draft: DraftConfig) -> None:
        super().__init__()
        self.fold, width = draft.fold, config.width
        self.embed_features = nn.Conv2d(draft.width, width, 1)
        self.embed_noisy = conv(3 * self.fold**2 + 1, width)
        self.blocks = nn.Sequential(*(Residual(width) for _ in range(config.blocks)))
        self.output = silent(width, 3 * self.fold**2, kernel=1)
        self.to(memory_format=torch.channels_last)

    def forward(self, noisy: Tensor, time: Tensor, features: Tensor, holes: Tensor) -> Tensor:
        """noisy [B, 3, S, S], time [B], the draft's features, holes [B, 1, S, S] -> the clean residual."""
        x = F.pixel_unshuffle(noisy * holes, self.fold)
        x = torch.cat([x, (time / TIME_SCALE)[:, None, None, None].expand_as(x[:, :1])], dim=1)
        x = self.embed_noisy(x.contiguous(memory_format=torch.channels_last)) + self.embed_features(features)
        return F.pixel_shuffle(self.output(self.blocks(x)).float(), self.fold) * holes
