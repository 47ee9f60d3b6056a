"""DETR (Carion et al., 2020), asked only where the main person of a photograph is."""

from typing import Any

import torch
from PIL import Image
from torch import nn

from fourdiff_core.inputs.wearer import Box
from fourdiff_core.networks.pretrained import DETR, load_transformer

SIDE = 640  # the longer one of its input, at which a person a tenth as high is still found
MIN_SCORE = 0.9
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PersonDetector(nn.Module):
    def __init__(self) -> None:
        from transformers import DetrForObjectDetection

        super().__init__()
        self.model: Any = load_transformer(DetrForObjectDetection, DETR)

    @torch.no_grad()
    def forward(self, photograph: Image.Image) -> Box | None:
        """The largest person of whom it is sure."""
        from torchvision.transforms.v2.functional import normalize, pil_to_tensor

        width, height = (max(32, round(side * SIDE / max(photograph.size))) for side in photograph.size)
        pixels = pil_to_tensor(photograph.resize((width, height), reducing_gap=2)).to(self.model.device) / 255
        found = self.model(normalize(pixels, MEAN, STD)[None])
        is_person = found.logits[0].softmax(-1)[:, self.model.config.label2id["person"]] > MIN_SCORE
        if not len(boxes := found.pred_boxes[0][is_person]):
            return None
        centre, sides = boxes[boxes[:, 2:].prod(1).argmax()].split(2)
        return tuple(torch.cat([centre - sides / 2, centre + sides / 2]).clamp(0, 1).tolist())
