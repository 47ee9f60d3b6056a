"""The largest value around each pixel."""

import torch
from torch import Tensor


def dilated(image: Tensor, reach: int = 1) -> Tensor:
    """[..., H, W] of numbers or booleans, over squares of 2 reach + 1. On a CPU, max_pool2d is far slower."""
    for axis in (-1, -2):
        side = image.shape[axis]
        padded = torch.cat([*[image.narrow(axis, 0, 1)] * reach, image, *[image.narrow(axis, -1, 1)] * reach], axis)
        for start in (*range(reach), *range(reach + 1, 2 * reach + 1)):
            image = image.maximum(padded.narrow(axis, start, side))
    return image
