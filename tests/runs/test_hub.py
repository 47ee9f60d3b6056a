"""Publishing, loading and naming networks on the Hugging Face Hub, with its real client against a stand-in."""

import json

import pytest
import torch

from fourdiff_core import Pipeline
from fourdiff_core import hub as hub_files
from fourdiff_core.errors import InputError, Outage
from fourdiff_core.hub import HubFiles
from fourdiff_platform import load
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.serving.model_watcher import ModelWatcher
from helpers.clients import expected
from helpers.models import room_batch

PIXELS_ALONE = "--no-lpips", "--no-dists", "--no-clip"


def test_a_published_model_is_private_and_works_wherever_a_run_does(trained, hub, fourdiff, tmp_path, monkeypatch):
    from huggingface_hub import ModelCard

    assert "private repository" in fourdiff("export", "tiny", "hf://someone/view")
    files = hub.files("someone/view")
    assert hub.private["someone/view"] and sorted(files) == ["README.md", "model.json", "model.safetensors"]
    card = ModelCard(files["README.md"].decode())
    assert card.data.library_name == "fourdiff" and "synthetic rooms" in card.text
    assert str(trained.parent.parent).encode() not in b"".join(files.values())
    assert expected(Pipeline.from_pretrained("someone/view")).ego == expected(load("tiny")).ego

    fourdiff("evaluate", "someone/view", *PIXELS_ALONE, "--out", tmp_path / "theirs")
    fourdiff("evaluate", "tiny", *PIXELS_ALONE, "--local", "--out", tmp_path / "ours")
    theirs, ours = (json.loads((tmp_path / name / "metrics.json").read_text())["scores"] for name in ("theirs", "ours"))
    assert theirs["model"]["unseen"] == pytest.approx(ours["model"]["unseen"], rel=1e-3)
    fourdiff("predict", "hf://someone/view", "--pairs", 1, "--out", tmp_path / "pictures")
    fourdiff("train", "--preset", "tiny", "--local", "--steps", 1, "--name", "from-hub", "--init-from", "someone/view")
    fourdiff("export", "someone/view", tmp_path / "copy")
    assert (tmp_path / "copy/model.safetensors").read_bytes() == files["model.safetensors"]
    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path))
    fourdiff("promote", "someone/view")
    assert ModelWatcher(Location.of(tmp_path)).served.description["source"] == "view"
    assert "There is no run or export at" in fourdiff("evaluate", "someone/else", code=1)


def test_nothing_becomes_public_or_is_overwritten_unasked(trained, hub, fourdiff, monkeypatch):
    fourdiff("export", "tiny", "hf://someone/open", "--public")
    assert hub.private["someone/open"] is False
    assert "exists and is public" in fourdiff("export", "tiny", "hf://someone/open", code=1)
    hub.commit("someone/other", {"README.md": b"mine"})
    assert "holds other files" in fourdiff("export", "tiny", "hf://someone/other", "--public", code=1)
    assert len(hub.commits["someone/open"]) == len(hub.commits["someone/other"]) == 1
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "hf auth login" in fourdiff("export", "tiny", "hf://someone/new", code=1)


def test_a_hub_that_does_not_answer_is_an_outage_and_a_missing_file_is_not(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's own retries
    files = HubFiles("someone/weights", hub.commit("someone/weights", {"model.safetensors": b"1"}))
    with pytest.raises(InputError, match="Check the name"):
        files.path("other.safetensors")
    monkeypatch.setattr(hub, "failures", 1000)
    with pytest.raises(Outage):
        files.download()
    hub.failures = 0
    assert files.download().read_bytes() == b"1"


def publish_networks(hub, folder, seed):
    import timm
    import transformers

    torch.manual_seed(seed)
    arguments = {"embed_dim": 12, "depth": 1, "num_heads": 2, "patch_size": 8, "reg_tokens": 2}
    vit = timm.create_model("vit_tiny_patch16_224", **arguments).eval()
    timm.models.save_for_hf(vit, folder / "vit", model_args=arguments, safe_serialization=True)
    sizes = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.DPTConfig(
        **sizes, image_size=64, backbone_out_indices=[0, 1, 2, 3], neck_hidden_sizes=[4] * 4, fusion_hidden_size=8
    )
    depth = transformers.DPTForDepthEstimation(config).eval()
    torch.nn.init.ones_(depth.head.head[4].bias)
    depth.save_pretrained(folder / "depth")
    transformers.DPTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder / "depth")
    return vit, [hub.commit_folder(f"someone/{name}", folder / name) for name in ("vit", "depth")]


def test_any_timm_vit_and_transformers_depth_model_is_pinned_to_its_first_revision(trained, hub, fourdiff, tmp_path):
    vit, revisions = publish_networks(hub, tmp_path, seed=0)
    names = "--model.encoder.network", "someone/vit", "--model.depth.network", "someone/depth"
    command = "train", "--preset", "tiny", "--name", "named", *names, "--steps"
    fourdiff(*command, 2, "--workers", 2, "--device", "cpu")
    publish_networks(hub, tmp_path, seed=1)
    hub_files.network_files.cache_clear()
    assert "Resuming at step 2" in fourdiff(*command, 3, "--local")
    config = Run.find("named").config.model
    assert [config.encoder.network, config.depth.network] == [
        f"{name}@{x}" for name, x in zip(names[1::2], revisions, strict=True)
    ]

    model = load("named", precision="fp32").model
    assert torch.equal(model.encoder.vit.blocks[0].mlp.fc1.weight, vit.blocks[0].mlp.fc1.weight)
    assert model.encoder(room_batch(config).exo).shape == (4, 2 * 2, 12)
    frozen = "--preset", "tiny", "--local", *names, "--model.depth.frozen"
    fourdiff("cache", *frozen, "--features")
    assert "stored features and disparity" in fourdiff("train", *frozen, "--name", "cached", "--steps", 1)
    plus = "--preset", "tiny", "--local", "--model.method", "plus", *names[2:], "--precision", "fp32", "--steps", 6
    losses = []
    for cached in (True, False):  # it shares 4DIFF's cache of disparity, for each of its views
        assert (
            "stored disparity" in fourdiff("train", *plus, "--name", f"plus-{cached}", "--use-cache", cached)
        ) == cached
        losses.append(read_log(Run.find(f"plus-{cached}"))[0]["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=5e-3)
    assert "is not a timm model" in fourdiff("train", *frozen, "--name", "x", *names[:1], "someone/depth", code=1)
    assert "does not give" in fourdiff("train", "--name", "x", names[2], "someone/nothing", code=1)
