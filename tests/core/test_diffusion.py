import pytest
import torch

from fourdiff_core.config import DiffusionConfig
from fourdiff_core.diffusion import NoisePrediction, build_diffusion


def test_noising_and_ddim_match_diffusers():
    from diffusers import DDIMScheduler

    oracle = DDIMScheduler(1000, beta_schedule="linear", clip_sample=False, timestep_spacing="trailing")
    ours = build_diffusion(DiffusionConfig())
    clean, noise = torch.randn(2, 3, 4, 8, 8)
    noisy, time, target = ours.corrupt(clean, noise, torch.tensor([0.0, 0.5, 0.9999]))
    assert time.tolist() == [0, 500, 999] and target is noise
    torch.testing.assert_close(noisy, oracle.add_noise(clean, noise, time.long()), atol=1e-4, rtol=0)

    def denoise(y, t):
        return 0.9 * y + 0.1 * torch.sin(y + t.reshape(-1, 1, 1, 1) / 300)

    oracle.set_timesteps(20)
    y = noise
    for t in oracle.timesteps:
        y = oracle.step(denoise(y, t), t, y).prev_sample
    torch.testing.assert_close(ours.sample(denoise, noise, 20, bounded=False), y, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("objective", "shift"), [("noise", 1), ("flow", 1), ("flow", 3), ("flow_image", 3)])
def test_the_best_denoiser_of_a_gaussian_samples_that_gaussian(objective, shift):
    """The best denoiser is linear, and is fitted here to what `corrupt` gives: so training and sampling agree."""
    torch.manual_seed(0)
    process = build_diffusion(DiffusionConfig(objective, shift=shift))
    clean, noise = 0.3 + 0.5 * torch.randn(1, 1, 200, 200), torch.randn(1, 1, 200, 200)

    def denoise(y, time):
        t = time / 1000
        level = t + 1e-4 if objective == "noise" else t / (shift - (shift - 1) * t)
        noisy, told, target = process.corrupt(clean, noise, level)
        torch.testing.assert_close(told, time, atol=0.01, rtol=0)
        spread = noisy - noisy.mean()
        return target.mean() + (y - noisy.mean()) * (spread * target).mean() / (spread.square().mean() + 1e-12)

    samples = process.sample(denoise, torch.randn(1, 1, 200, 200), 200, bounded=False)
    assert samples.mean() == pytest.approx(0.3, abs=0.02) and samples.std() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("steps", [1, 4, 10])
def test_the_second_order_solver_is_diffusers_dpm_solver(steps):
    from diffusers import DPMSolverMultistepScheduler

    def denoise(y, t):
        return (0.9 * y + 0.3 * (y * t[:, None, None, None] / 500).sin()).float()

    start = y = torch.randn(2, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    scheduler = DPMSolverMultistepScheduler(timestep_spacing="trailing")
    scheduler.set_timesteps(steps)
    for t in scheduler.timesteps:
        y = scheduler.step(denoise(y, t.expand(2)), t, y).prev_sample
    torch.testing.assert_close(
        NoisePrediction(1000, True).sample(denoise, start, steps, False), y, rtol=1e-3, atol=1e-2
    )
