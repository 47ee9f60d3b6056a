"""Each perceptual metric against its authors' package, with the real weights. `make test-pretrained`."""

import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file

from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.metrics import Scorer
from fourdiff_core.networks import pretrained
from helpers.models import room_batch, tiny_config

pytestmark = pytest.mark.pretrained


@pytest.fixture(params=[64, 256])
def images(request):
    """Another view of the room, and the same view with noise."""
    batch = room_batch(tiny_config(model__size=request.param).model)
    noisy = batch.ego[2] + 0.05 * torch.randn(batch.ego.shape[1:], generator=torch.Generator().manual_seed(0))
    return (torch.stack([batch.exo[0], noisy]).clamp(0, 1) * 255).round() / 255, batch.ego[::2]


@pytest.fixture
def torchvisions_vgg16(monkeypatch):
    """The packages fetch it from torchvision's own site. timm publishes the same weights."""
    network = torchvision.models.vgg16()
    weights = load_file(pretrained.VGG16.download())
    network.features.load_state_dict({k.partition(".")[2]: v for k, v in weights.items() if k.startswith("features")})
    monkeypatch.setattr(torchvision.models, "vgg16", lambda **_: network)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # their own files are in torch's first format


def assert_matches(metric, images, expected):
    scorer, (image, truth) = Scorer(), images
    everything = torch.ones_like(truth[:, 0], dtype=torch.bool)
    found = scorer({"a": image}, truth, [metric], everything)["a"]
    print(metric, found[metric].tolist(), "differs by", (found[metric] - expected).abs().max().item())
    for name in (metric, f"{metric}_masked"):
        torch.testing.assert_close(found[name].double(), expected.double(), atol=1e-4, rtol=0)
    half = everything[:1] & (torch.arange(truth.shape[-1]) < truth.shape[-1] // 2)
    spoilt = scorer({"a": truth[:1].where(half, 1)}, truth[:1], [metric], half)["a"]
    perfect = pytest.approx(100 * (metric == "clip"), abs=1e-4)
    assert spoilt[f"{metric}_masked"].item() == perfect and spoilt[metric].item() != perfect


@torch.no_grad()
def test_lpips(images, torchvisions_vgg16):
    import lpips

    assert_matches("lpips", images, lpips.LPIPS(net="vgg")(*images, normalize=True).flatten())


@torch.no_grad()
def test_dists(images, torchvisions_vgg16):
    from DISTS_pytorch import DISTS

    assert_matches("dists", images, DISTS()(*images))


@torch.no_grad()
def test_clip(images):
    import open_clip

    model, _, preprocess = open_clip.create_model_and_transforms("ViT-L-14-quickgelu", str(pretrained.CLIP.download()))
    a, b = (
        model.eval().encode_image(torch.stack([preprocess(Image.fromarray(x)) for x in to_pixels(side)]))
        for side in images
    )
    assert_matches("clip", images, 100 * torch.cosine_similarity(a.double(), b.double()))
