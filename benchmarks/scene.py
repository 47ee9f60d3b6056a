"""A box-shaped room seen from its back wall, made with torch alone, for benchmarks that need points in view."""

import torch

FOCAL, EGO_FOCAL = 0.64, 0.29  # in image widths; the second is Aria's


def scene(count: int, size: int) -> dict[str, torch.Tensor]:
    """Fields of a Batch. The wearer stands 1.5 m into the room and is turned a little."""
    generator = torch.Generator().manual_seed(0)
    line = ((torch.arange(size) + 0.5) / size - 0.5).abs() / FOCAL
    depth = torch.minimum(2.5 / line, 1.4 / line[:, None]).clamp(max=5)

    def intrinsics(focal: float) -> torch.Tensor:
        return torch.tensor([[focal * size, 0, size / 2], [0, focal * size, size / 2], [0, 0, 1]]).repeat(count, 1, 1)

    pose = torch.tensor([[0.96, 0, -0.28, 0.2], [0, 1, 0, 0.1], [0.28, 0, 0.96, -1.5], [0, 0, 0, 1]])
    return {
        "exo": torch.rand(count, 3, size, size, generator=generator),
        "ego": torch.rand(count, 3, size, size, generator=generator),
        "exo_depth": depth + 0.01 * torch.rand(count, size, size, generator=generator),
        "exo_K": intrinsics(FOCAL),
        "ego_K": intrinsics(EGO_FOCAL),
        "ego_from_exo": pose.repeat(count, 1, 1),
    }
