"""The studies of `plus`: beside the paper's models, and with each of its parts taken out."""

from fourdiff_platform.runs.settings import Values
from fourdiff_platform.sweeps.paper import LPIPS_ALONE, VARIANTS
from fourdiff_platform.sweeps.study import Study

_PLUS: Values = {"model.method": "plus", "model.views": 4, "model.pose.width": 0}  # no study scores the pose
_FOUR_VIEWS: Values = {"views": 4}
FURTHER_ROWS = {"plus": "plus, one view", "plus+4-views": "plus, four views"}
_PARTS: dict[str, tuple[str, Values]] = {
    "plus": ("plus", {}),
    "small-lookup": ("Colour from the model's square", {"model.lookup.stored_resolution": False}),
    "no-edges": ("No test of edges or visibility", {"model.lookup.max_slope": 100.0, "model.lookup.tolerance": 100.0}),
    "wearer-kept": ("The wearer is not left out", {"model.lookup.head_radius": 0.0}),
    "no-correction": ("No correction of depth", {"model.draft.corrects_depth": False}),
    "one-view": ("Trained on one view", {"model.views": 1}),
}
_LABELS = {name: label for name, (label, _) in _PARTS.items()}

STUDIES = (
    Study(
        "tables+plus", VARIANTS | {"plus": _PLUS}, tables=(1, 2, 3), rescored={"plus+4-views": ("plus", _FOUR_VIEWS)}
    ),
    Study(
        "plus-parts",
        {name: values for name, (_, values) in _PARTS.items()},
        settings=_PLUS | LPIPS_ALONE,
        rescored={"plus+draft": ("plus", {"steps": 0})} | {f"{name}+4-views": (name, _FOUR_VIEWS) for name in _PARTS},
        contrasts={
            "The parts of plus, from one view": _LABELS | {"plus+draft": "No denoiser"},
            "The parts of plus, from four views": {f"{name}+4-views": label for name, label in _LABELS.items()},
        },
    ),
)
