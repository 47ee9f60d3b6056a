"""Takes every method through the commands on a pretend `cuda:0`. That patches torch, so this is a program."""

import os
import sys

import pretend_cuda
import torch

from fourdiff_core import Pipeline
from fourdiff_core.card import ModelCard
from fourdiff_core.hub import HubFiles
from fourdiff_core.methods import BUILT_IN, build_method
from fourdiff_core.networks import zoedepth
from fourdiff_platform import load
from fourdiff_platform.cli import main
from fourdiff_platform.runs.settings import configure
from helpers.models import make_view_batch
from helpers.pretend_streams import install_pretend_cuda

install_pretend_cuda()
torch.cuda.max_memory_reserved = lambda device: pretend_cuda.S.peak
AMPERE, VOLTA = (8, 0), (7, 0)
quick = ["--local", "--pairs", "2", "--no-lpips", "--no-dists", "--no-clip"]

for method, capability in [*((name, AMPERE) for name in [*BUILT_IN, "warp_and_fix:WarpAndFix"]), ("4diff", VOLTA)]:
    name = f"{method.partition(':')[0]}-{capability[0]}"
    flags = ["--preset", "tiny", "--local", "--device", "cuda", "--model.method", method, "--name", name]
    flags += ["--batch-size", "2", "--validation.pairs", "2"]
    with pretend_cuda.gpu(capability=capability):
        if method == "4diff":
            main(["cache", *flags, "--features"])
        main(["train", *flags, "--steps", "1"])
        main(["train", *flags, "--steps", "2"])
        main(["evaluate", name, *quick])
        main(["predict", name, "--pairs", "1", "--out", sys.argv[1]])
        print("predicted on", load(name).device, "by", name)
        if method == "plus":
            main(["evaluate", name, *quick, "--estimate-pose", "--video", "--views", "2"])
        if method == "4diff":
            main(["doctor", *flags, "--steps", "3"])


class MeanBrightness(torch.nn.Conv2d):
    """In place of ZoeDepth. It fails if its weights and its input are on different devices."""

    def __init__(self):
        super().__init__(3, 1, 1)
        torch.nn.init.constant_(self.weight, 0.3)
        torch.nn.init.constant_(self.bias, 2)

    def forward(self, image, focal, area):
        return super().forward(image).float()[..., 0, :, :]


zoedepth.ZoeDepth = MeanBrightness
HubFiles.download = HubFiles.check = lambda self: None
zoe = {"model.method": "plus", "model.depth.network": "zoe"}
with pretend_cuda.gpu():
    main(["doctor", "--preset", "tiny", "--local", "--steps", "3", *(f"--{name}={x}" for name, x in zoe.items())])
    model = build_method(configure({"preset": "tiny"} | zoe).model)
    batch = make_view_batch(model.config, 1)
    model.generate(batch.to(torch.device("cpu")))
    assert Pipeline(model, ModelCard.of(model.config, [], {}), "cuda").predict(batch).ego.is_cuda

# An fp16 loss scale that still overflows when the doctor compares gradients is no fault of the node.
with pretend_cuda.gpu(capability=VOLTA):
    main(["doctor", "--preset", "tiny", "--local", "--steps", "1", "--model.method", "pix2pix"])

sys.stdout.flush()
os._exit(0)  # the patched torch does not survive its own destructors
