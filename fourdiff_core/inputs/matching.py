"""Features that two photographs of one scene both show, and what they say of the cameras. Needs no torch."""

from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

if TYPE_CHECKING:
    from fourdiff_core.batch import Views

MIN_MATCHES = 20
MAX_ERROR = 0.012  # of a match, in image sides. Estimated depth is rough, so this is several pixels.


class Features(NamedTuple):
    places: np.ndarray  # [N, 2], in shares of the image's width and height
    descriptors: np.ndarray


def features(rgb: np.ndarray, count: int = 4000) -> Features:
    """SIFT's strongest, in a uint8 [H, W, 3] image."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    keypoints, descriptors = cv2.SIFT.create(count, contrastThreshold=0.01).detectAndCompute(grey, None)
    places = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2) + 0.5
    return Features(places / grey.shape[::-1], descriptors)


def match(first: Features, second: Features) -> tuple[np.ndarray, np.ndarray]:
    """The places in each image of the features that pass Lowe's ratio test."""
    if min(len(first.places), len(second.places)) < 2:
        return first.places[:0], second.places[:0]
    candidates = cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, k=2)
    matches = [best for best, runner_up in candidates if best.distance < 0.8 * runner_up.distance]
    return first.places[[x.queryIdx for x in matches]], second.places[[x.trainIdx for x in matches]]


def locate(first: Views, depth: np.ndarray, other: Views) -> np.ndarray | None:
    """other_from_first, or None if too few features agree. `depth` [S, S] is that of `first`."""
    found = (features(view.image[0, 0].permute(1, 2, 0).contiguous().numpy()) for view in (first, other))
    here, there = (places * first.exo.shape[-1] for places in match(*found))
    if len(here) < MIN_MATCHES:
        return None
    first_K, other_K = (view.exo_K[0, 0].double().numpy() for view in (first, other))
    column, row = here.astype(int).clip(0, len(depth) - 1).T
    points = np.column_stack([here, np.ones(len(here))]) @ np.linalg.inv(first_K).T * depth[row, column, None]
    is_found, rotation, translation, agreeing = cv2.solvePnPRansac(
        points, there, other_K, None, iterationsCount=2000, reprojectionError=MAX_ERROR * len(depth), confidence=0.999
    )
    if not is_found or len(agreeing) < MIN_MATCHES:
        return None
    return np.vstack([np.hstack([cv2.Rodrigues(rotation)[0], translation]), [0, 0, 0, 1]])
