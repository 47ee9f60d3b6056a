"""4DIFF: a third-person image and a camera pose in, the first-person image out."""

from typing import TYPE_CHECKING

from fourdiff_core.lazy import lazy_names

if TYPE_CHECKING:
    from fourdiff_core.batch import Batch
    from fourdiff_core.config import ModelConfig
    from fourdiff_core.geometry.rotary import rotary_attention
    from fourdiff_core.geometry.splatting import splat
    from fourdiff_core.inputs.cameras import intrinsics, look_at
    from fourdiff_core.methods.fourdiff.config import FourDiffConfig
    from fourdiff_core.methods.fourdiff.model import FourDiff
    from fourdiff_core.methods.method import Loss, Method, Prediction, frozen
    from fourdiff_core.noise import PairRandom
    from fourdiff_core.pipeline import Pipeline
    from fourdiff_core.settings import setting

__version__ = "0.3.0"
__all__ = [
    "Batch",
    "FourDiff",
    "FourDiffConfig",
    "Loss",
    "Method",
    "ModelConfig",
    "PairRandom",
    "Pipeline",
    "Prediction",
    "frozen",
    "intrinsics",
    "look_at",
    "rotary_attention",
    "setting",
    "splat",
]
__getattr__ = lazy_names(
    __name__,
    {
        "Batch": "batch",
        "FourDiff": "methods.fourdiff.model",
        "FourDiffConfig": "methods.fourdiff.config",
        "Loss": "methods.method",
        "Method": "methods.method",
        "ModelConfig": "config",
        "PairRandom": "noise",
        "Pipeline": "pipeline",
        "Prediction": "methods.method",
        "frozen": "methods.method",
        "intrinsics": "inputs.cameras",
        "look_at": "inputs.cameras",
        "rotary_attention": "geometry.rotary",
        "setting": "settings",
        "splat": "geometry.splatting",
    },
)
