"""How a clean latent is noised for training, and how noise becomes a latent."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from fourdiff_core.config import DiffusionConfig

Denoiser = Callable[[Tensor, Tensor], Tensor]  # noisy [B, C, G, G], time [B] -> [B, C, G, G]
TIME_SCALE = 1000


class NoisePrediction(nn.Module):
    """The paper's objective: linear betas, the L2 loss on the noise, and deterministic DDIM.

    DPM-Solver++ (2M) is DDIM with each estimate of the clean latent extrapolated from the one before.
    """

    alpha_bar: Tensor

    def __init__(self, train_steps: int, second_order: bool = False) -> None:
        super().__init__()
        self.second_order = second_order
        betas = torch.linspace(1e-4, 0.02, train_steps, dtype=torch.float64, device="cpu") * (TIME_SCALE / train_steps)
        self.schedule: list[float] = (1 - betas.clamp(max=0.999)).cumprod(0).tolist()  # for sampling, on the host
        self.register_buffer("alpha_bar", torch.tensor(self.schedule), persistent=False)

    def corrupt(self, clean: Tensor, noise: Tensor, level: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The denoiser's input, time and target, at levels [B] drawn uniformly from [0, 1)."""
        t = (level * len(self.alpha_bar)).long().clamp(max=len(self.alpha_bar) - 1)
        alpha_bar = self.alpha_bar[t][:, None, None, None]
        return alpha_bar.sqrt() * clean + (1 - alpha_bar).sqrt() * noise, t * (TIME_SCALE / len(self.alpha_bar)), noise

    def sample(self, denoise: Denoiser, y: Tensor, steps: int, bounded: bool) -> Tensor:
        total = len(self.alpha_bar)
        times = [round(total - i * total / steps) - 1 for i in range(steps)]  # the first is the noisiest level
        alpha_bars = [*(self.schedule[t] for t in times), 1.0]
        earlier: tuple[Tensor, float] | None = None
        for t, (now, after) in zip(times, pairwise(alpha_bars), strict=True):
            noise = denoise(y, y.new_full((len(y),), t * TIME_SCALE / total))
            clean = (y - (1 - now) ** 0.5 * noise) / now**0.5
            clean = estimate = clean.clamp(-1, 1) if bounded else clean
            if self.second_order and after < 1:
                stride = math.log(after / (1 - after) * (1 - now) / now)  # in log signal-to-noise ratio
                if earlier:
                    clean = clean + (clean - earlier[0]) * (stride / earlier[1] / 2)
                earlier = estimate, stride
            noise = (y - now**0.5 * clean) / (1 - now) ** 0.5
            y = after**0.5 * clean + (1 - after) ** 0.5 * noise
        return y


class FlowMatching:
    """The straight path y_t = (1 - t) y + t noise, followed back by Euler steps.

    The denoiser predicts the velocity, or the clean end of the path. The second suits pixels: a token then need not
    be wide enough to carry all of its patch's noise.
    """

    def __init__(self, predicts_image: bool, shift: float) -> None:
        self.predicts_image, self.shift = predicts_image, shift

    def corrupt(self, clean: Tensor, noise: Tensor, level: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        t = self._time(level)[:, None, None, None]
        target = clean if self.predicts_image else noise - clean
        return self._input(clean.lerp(noise, t), t), t.flatten() * TIME_SCALE, target

    def sample(self, denoise: Denoiser, y: Tensor, steps: int, bounded: bool) -> Tensor:
        for now, after in pairwise(self._time(torch.linspace(1, 0, steps + 1)).tolist()):
            output = denoise(self._input(y, now), y.new_full((len(y),), now * TIME_SCALE))
            clean = output if self.predicts_image else y - now * output
            y = (clean.clamp(-1, 1) if bounded else clean).lerp(y, after / now)
        return y

    def _time(self, level: Tensor) -> Tensor:
        """Neighbouring pixels repeat each other, so a picture survives much noise: `shift` spends more time there."""
        return self.shift * level / (1 + (self.shift - 1) * level)

    def _input(self, y: Tensor, t: Tensor | float) -> Tensor:
        """To predict the image, the denoiser is given its best linear guess, which fades as the noise grows."""
        return y * ((1 - t) / ((1 - t) ** 2 + t**2)) if self.predicts_image else y


def build_diffusion(config: DiffusionConfig) -> NoisePrediction | FlowMatching:
    if config.objective == "noise":
        return NoisePrediction(config.train_steps, config.solver == "dpm++")
    return FlowMatching(config.objective == "flow_image", config.shift)
