"""Any depth model of the transformers library, as a network that gives disparity."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.devices import disable_autocast
from fourdiff_core.errors import InputError
from fourdiff_core.networks.config import DepthConfig

PREDICT_METRES = ("zoedepth", "glpn", "prompt_depth_anything")  # the others predict disparity, unless their config says


class HubDepth(nn.Module):
    """Images [B, 3, S, S] -> disparity [B, S, S], at the input size that the model was published with.

    It runs in fp32, because we cannot know which of its layers would cut the scene into sheets in 16 bits.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, config: DepthConfig, pretrained: bool) -> None:
        from transformers import AutoConfig, AutoModelForDepthEstimation
        from transformers.models.auto.modeling_auto import MODEL_FOR_DEPTH_ESTIMATION_MAPPING_NAMES

        super().__init__()
        files = config.weights()
        assert files is not None
        if (kind := files.read_json("config.json").get("model_type")) not in MODEL_FOR_DEPTH_ESTIMATION_MAPPING_NAMES:
            raise InputError(f"{config.network} is not a transformers depth model. Name one, such as Intel/dpt-large.")
        folder = files.path("config.json").parent
        self.model: Any
        if pretrained:
            files.download()
            self.model = AutoModelForDepthEstimation.from_pretrained(folder, use_safetensors=True, dtype=torch.float32)
        else:
            self.model = AutoModelForDepthEstimation.from_config(
                AutoConfig.from_pretrained(folder), dtype=torch.float32
            )
        self.model.eval()
        self.predicts_metres = (
            kind in PREDICT_METRES or getattr(self.model.config, "depth_estimation_type", "") == "metric"
        )
        self.one_at_a_time = kind == "zoedepth"  # it chooses its indoor or outdoor head by a vote of the whole batch

        processor = files.read_json("preprocessor_config.json")
        size = processor.get("size", 384)
        self.side = min(size.values()) if isinstance(size, dict) else size
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = processor.get(f"image_{name}", neutral) if processor.get("do_normalize", True) else neutral
            self.register_buffer(name, torch.tensor(values).reshape(-1, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        with disable_autocast(image.device):
            pixels = (F.interpolate(image.float(), self.side, mode="bicubic", antialias=True) - self.mean) / self.std
            parts = pixels.split(1 if self.one_at_a_time else len(pixels))
            output = torch.cat([self.model(pixel_values=part).predicted_depth for part in parts])
            disparity = 1 / output.clamp(min=1e-3) if self.predicts_metres else output.clamp(min=0)
            return F.interpolate(disparity[:, None], image.shape[-2:], mode="bilinear")[:, 0]
