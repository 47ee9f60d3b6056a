"""Training curves and scatter plots, laid out for the `curve` macro to draw as SVG."""

from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT, MAX_POINTS = 260, 130, 300
SHOWN = ("loss", "val_lpips", "val_psnr", "val_ssim", "coverage", "grad_norm")
COMPARED = ("val_lpips", "val_psnr", "val_ssim", "coverage")  # two methods' losses need not mean the same
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7f7f7f", "#882255", "#999933")


class Curve(NamedTuple):
    title: str
    lines: list[tuple[str, list[list[float]]]]  # a colour, and points in the picture
    low: float
    high: float
    first: str  # the labels at the two ends of the x axis
    last: str
    joined: bool = True


def curves(logs: list[list[dict[str, Any]]], shown: tuple[str, ...] = SHOWN) -> list[Curve]:
    """One for each figure that some log has, with a line for each log."""
    found = []
    for name in shown:
        series = [
            np.array([(x["step"], x[name]) for x in log if x.get(name) is not None]).reshape(-1, 2) for log in logs
        ]
        series = [_thinned(points) for points in series]
        steps, values = np.concatenate(series).T
        if values.any():
            low, high = values.min(), values.max()
            scale = np.array([WIDTH / steps.max(), -HEIGHT / (high - low or 1)])
            lines = [((points - [0, high]) * scale).round(1).tolist() for points in series]
            coloured = list(zip(colours(len(logs)), lines, strict=True))
            found.append(Curve(name, coloured, low, high, "0", f"step {steps.max():.0f}"))
    return found


def scatter(title: str, groups: list[list[tuple[float, float]]], log: bool) -> Curve:
    """Points (x, y) in a colour for each group."""
    x, y = np.array([point for group in groups for point in group]).T
    along = np.log if log else np.asarray
    origin = np.array([along(x.min()), y.max()])
    scale = np.array([WIDTH / (np.ptp(along(x)) or 1), -HEIGHT / (np.ptp(y) or 1)])
    dots = [[(([along(a), b] - origin) * scale).round(1).tolist() for a, b in group] for group in groups]
    coloured = list(zip(colours(len(groups)), dots, strict=True))
    return Curve(title, coloured, y.min(), y.max(), f"{x.min():.3g}", f"{x.max():.3g}", joined=False)


def colours(count: int) -> list[str]:
    return [COLOURS[number % len(COLOURS)] for number in range(count)]


def _thinned(points: np.ndarray) -> np.ndarray:
    if len(points) <= MAX_POINTS:
        return points
    return np.array([part.mean(0) for part in np.array_split(points, MAX_POINTS)])
