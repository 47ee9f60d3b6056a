"""`fourdiff export`: a model on its own, in a folder or as a repository on the Hugging Face Hub."""

from dataclasses import replace
from pathlib import Path

from fourdiff_core.card import CARD_FILE, WEIGHTS_FILE, ModelCard
from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_core.hub import split_hub_name
from fourdiff_core.methods import is_outside
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.runs.software import label


def export(model: SavedModel, folder: Location) -> None:
    if folder.size() is not None or folder.files().keys() - {CARD_FILE, WEIGHTS_FILE} or folder.folders():
        raise InputError(f"{folder} holds other files. Name a new folder, or an earlier export to replace.")
    if folder == model.folder:
        raise InputError(f"{folder} is that export already. Name another folder.")
    with model.weights_file() as weights:
        card = _complete_card(model, weights)
        (folder.lasting() / CARD_FILE).remove()  # the card goes last, since it marks the folder as whole
        (folder / WEIGHTS_FILE).copy_from(Location.of(weights))
    (folder / CARD_FILE).write(card.to_json())


def publish(model: SavedModel, name: str, public: bool) -> str:
    """Uploads the export and a README in one commit, and returns the repository's address."""
    from huggingface_hub import CommitOperationAdd, HfApi

    repository, branch = split_hub_name(name)
    hub = HfApi()
    with model.weights_file() as weights:
        card = _complete_card(model, weights)
        files: dict[str, Path | bytes] = {WEIGHTS_FILE: weights, CARD_FILE: card.to_json()}
        files["README.md"] = _readme(repository, model, card).encode()
        try:
            url = hub.create_repo(repository, private=not public, exist_ok=True)
            found = hub.model_info(repository)
            present = {file.rfilename for file in found.siblings or []} - {".gitattributes"}
            if not found.private and not public:
                raise InputError(f"{repository} exists and is public. Pass --public to publish there, or name another.")
            if present and CARD_FILE not in present:
                raise InputError(f"{repository} holds other files. Name a new repository, or an earlier export.")
            additions = [CommitOperationAdd(file, data) for file, data in files.items()]
            message = f"Upload {model.name} at step {card.training.get('step')}"
            hub.create_commit(repository, additions, commit_message=message, revision=branch)
            if public and found.private:
                hub.update_repo_settings(repository, private=False)
        except InputError:
            raise
        except Exception as error:  # the client raises the errors of its HTTP library and of Xet
            raise FourdiffError(
                f"Cannot publish to {repository}: {error}\nCheck the network, and log in with `hf auth login` or "
                "HF_TOKEN, with a token that may write."
            ) from error
    return str(url)


def _complete_card(model: SavedModel, weights: Path) -> ModelCard:
    """With all that the run knew and that the export must know without it."""
    sha256 = Location.of(weights).sha256()
    model.card.check_hash(sha256, model)
    known = {"seen": model.seen()._asdict()} if model.run else {}
    return replace(model.card, training=model.card.training | known, weights_sha256=sha256)


def _readme(repository: str, model: SavedModel, card: ModelCard) -> str:
    training, outside = card.training, is_outside(card.method)
    scores = ", ".join(f"{name.upper()} {value:.4g}" for name, value in training.get("validation", {}).items())
    frozen = "".join(
        f"- Its frozen {part} is `{name}`, which has its own licence.\n" for part, name in card.frozen.items()
    )
    synthetic = "- It was trained on synthetic rooms, so its scores say nothing about real images.\n"
    code = f"Loading it imports `{card.method}`, which this repository does not contain.\n\n"
    return f"""---
library_name: fourdiff
pipeline_tag: image-to-image
tags: [4diff, egocentric, novel-view-synthesis]
---

# {repository}

This model turns a third-person image and a camera pose into the first-person image. It was trained with fourdiff, an
independent implementation of 4DIFF (Cheng et al., ECCV 2024).

- Its method is `{card.method}`, and its images are {card.settings.get("size")} pixels wide.
- It is step {training.get("step")} of its run. Its validation scores are: {scores or "not measured"}.
- It was trained by fourdiff {"; ".join(map(label, model.software))}.
{frozen}{synthetic if training.get("synthetic") else ""}
{code if outside else ""}```python
from fourdiff_core import Pipeline

pipeline = Pipeline.from_pretrained("{repository}"{", trust_code=True" if outside else ""})
pipeline(exo, exo_K, ego_from_exo).ego.save("ego.png")
```
"""
