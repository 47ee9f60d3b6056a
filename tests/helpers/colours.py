"""Known colours, and the same in other spaces by the matrices and curves that their standards publish."""

import numpy as np

QUARTERS = np.array([(200, 40, 40), (40, 170, 60), (50, 70, 180), (150, 130, 50)])
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
TO_ADOBE = np.array([[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]])
TO_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087


def scene(width=96, height=64, colours=QUARTERS):
    """No turn or mirror leaves it the same."""
    return np.reshape(colours, (2, 2, 3)).repeat(height // 2, 0).repeat(width // 2, 1)


def quarters(pixels):
    pixels = np.asarray(pixels, int)
    return pixels[len(pixels) // 4 :: len(pixels) // 2, pixels.shape[1] // 4 :: pixels.shape[1] // 2].reshape(4, 3)


def light(levels):
    return np.where(levels <= 10, levels / 255 / 12.92, ((levels / 255 + 0.055) / 1.055) ** 2.4)


def levels(light):
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def in_nits(levels):
    """SDR video in BT.2020, with its white at 203 cd/m2."""
    return 203 * (levels / 255) ** 2.4 @ TO_2020.T


def pq(nits):
    power = (nits / 1e4) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    scene = nits / 1000 * ((nits / 1000 @ [0.2627, 0.6780, 0.0593]) ** (-0.2 / 1.2))[..., None]
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
