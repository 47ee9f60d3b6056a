"""What a user should know about a picture: how much of it a camera saw, and whether its pose looks like a mistake."""

import numpy as np
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import wearer_in_exo
from fourdiff_core.inputs.visibility import scene_points, share_in_view
from fourdiff_core.methods.method import Prediction
from fourdiff_core.methods.prior import HOLE, Prior

NOTHING, MUCH = 0.005, 0.1  # shares of the picture, or of the photograph
FAR_AWAY = 25  # times the scene's depth, from where it is a speck
SYNTHETIC = (
    "This model knows only synthetic rooms, so it cannot make a useful picture from a real photograph. For one, use "
    "the built-in model zero-shot."
)
SHOWS = "The photograph shows"
_OPENGL = np.diag([1.0, -1, -1, 1])


def pose_remarks(batch: Batch, prediction: Prediction, generates: bool) -> list[str]:
    """Of the first pair. A pose that cannot be meant is refused, as is an empty view for a model that only warps."""
    pose, K = batch.ego_from_exo[0].double().cpu().numpy(), batch.exo_K[0].double().cpu().numpy()
    points = None if prediction.depth is None else scene_points(prediction.depth[0].cpu().numpy(), K)
    distance, scene = float(np.linalg.norm(pose[:3, 3])), None if points is None else np.median(points[2])
    if scene is not None and distance > FAR_AWAY * scene:
        raise InputError(
            f"ego_from_exo puts the wearer {distance:.4g} away from a scene that is {scene:.2g} deep, so they see "
            "nothing of it. Its translation must be in metres: divide millimetres by 1000, or centimetres by 100."
        )
    remarks = []
    if (ahead := wearer_in_exo(K, pose)[2]) < -0.1 * max(distance, 1):
        remarks.append(
            f"The pose puts the wearer {-ahead:.2g} m behind the exo camera. If they are in the photograph, the "
            "matrix is probably inverted or in OpenGL's axes: it must take exo points to ego points, with z forward."
        )
    if prediction.prior is None or points is None:
        return remarks
    if (seen := seen_shares(prediction.prior)[0].item()) >= NOTHING:
        return [*remarks, f"{SHOWS} {seen:.0%} of this view. The other {1 - seen:.0%} was filled in."]
    problem = f"ego_from_exo sees nothing that the photograph shows. {_likely_cause(pose, points, batch)}"
    if not generates:
        raise InputError(problem)
    return [*remarks, f"{problem} All of this picture is invented."]


def seen_shares(prior: Prior) -> Tensor:
    """[B]: how much of each picture a camera saw."""
    return (prior.coverage >= HOLE).float().mean((1, 2))


def video_remarks(shares: np.ndarray, times: np.ndarray) -> list[str]:
    """From the `seen_shares` of all of its frames."""
    remarks = [f"The footage shows {shares.mean():.0%} of this view. The other {1 - shares.mean():.0%} was filled in."]
    if len(blind := times[shares < NOTHING]):
        remarks.append(
            f"It shows nothing of {len(blind)} of the {len(times)} frames, of which the first is at {blind[0]:.2f} s. "
            "There the wearer looks away from the scene, or stands beyond it by the model's estimate of its depth."
        )
    return remarks


def _likely_cause(pose: np.ndarray, points: np.ndarray, batch: Batch) -> str:
    ego_K, size = batch.ego_K[0].double().cpu().numpy(), batch.exo.shape[-1]
    mistakes = {
        "Its inverse would see the scene, so it may be exo_from_ego.": np.linalg.inv(pose),
        "It may be in OpenGL's axes: both cameras need x right, y down and z forward.": _OPENGL @ pose @ _OPENGL,
        "The ego camera may be in OpenGL's axes: it needs x right, y down and z forward.": _OPENGL @ pose,
    }
    # Of those that would see it, the likeliest is one that has the wearer in front of the camera.
    seeing = {text: x for text, x in mistakes.items() if share_in_view(points, x, ego_K, size) > MUCH}
    fitting = [(np.linalg.inv(x)[2, 3] > 0, text) for text, x in seeing.items()]
    if not fitting:
        return "The wearer looks away from the scene or stands beyond it. Check that the translation is in metres."
    return " ".join(text for is_in_front, text in fitting if is_in_front == max(fitting)[0])
