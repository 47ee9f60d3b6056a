"""The splat beside PyTorch3D's own renderer: equal results first, then time.

PyTorch3D has no wheel for our Python, so this runs in any Python that has it, and loads only `geometry/`, by path:

    micromamba create -p p3d -c conda-forge python=3.9 'pytorch3d=0.7.4=*cpu*' 'numpy<2'
    p3d/bin/python benchmarks/against_pytorch3d.py
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import torch
from pytorch3d.renderer import rasterize_points
from pytorch3d.renderer.compositing import alpha_composite
from pytorch3d.structures import Pointclouds
from scene import scene
from timing import report, side_by_side

sys.path.append(str(Path(__file__).resolve().parent.parent / "fourdiff_core"))
from geometry.cameras import rotate, transform, unproject
from geometry.splatting import splat

RADIUS, POINTS = 2.0, 16


def pytorch3d_splat(features, depth, exo_K, ego_K, ego_from_exo, size):
    """As SynSin calls it."""
    x, y, z = rotate(ego_K, transform(ego_from_exo, unproject(depth, exo_K))).unbind(1)
    cloud, radius = Pointclouds(torch.stack([1 - 2 * x / z / size, 1 - 2 * y / z / size, z], -1)), 2 * RADIUS / size
    chosen, _, distance2 = rasterize_points(cloud, size, radius, POINTS)
    alpha = 1 - (distance2 / radius**2).clamp(0.001, 1).sqrt()
    values = features.transpose(0, 1).flatten(1)
    return alpha_composite(chosen.permute(0, 3, 1, 2).long(), alpha.permute(0, 3, 1, 2), values), None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    it = {name: x.to("cuda" if torch.cuda.is_available() else "cpu") for name, x in scene(2, options.size).items()}
    results = {}

    def run(name: str) -> None:
        inputs = it["exo"].clone().requires_grad_(), it["exo_depth"].clone().requires_grad_()
        image, _ = renderers[name](*inputs, it["exo_K"], it["ego_K"], it["ego_from_exo"], options.size)
        results[name] = [x.detach().cpu() for x in (image, *torch.autograd.grad((image * it["ego"]).sum(), inputs))]

    renderers = {
        "fourdiff": splat,
        "fourdiff, backend=pytorch3d": partial(splat, backend="pytorch3d"),
        "PyTorch3D (its CPU path is naive)": pytorch3d_splat,
    }
    seconds = side_by_side({name: partial(run, name) for name in renderers}, options.repeats)
    for name, found in results.items():
        # A point within rounding of a pixel's rim, or of a tie in depth, may be chosen by one and not by the other.
        errors = [((a - b).abs().sum() / b.abs().sum()).item() for a, b in zip(found, results["fourdiff"])]  # noqa: B905
        print(f"{name}: relative differences in the image and in its two gradients:", *(f"{x:.1e}" for x in errors))
        assert max(errors) < 1e-3
    report(f"Splat of 2 images at {options.size} px, forward and backward, on torch {torch.__version__}", seconds)


if __name__ == "__main__":
    main()
