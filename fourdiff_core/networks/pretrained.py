"""The pretrained networks that fourdiff itself names, each pinned to one revision. Needs no torch."""

from typing import Any

from fourdiff_core.hub import HubFiles

DINOV2 = HubFiles("timm/vit_large_patch14_dinov2.lvd142m", "4741e1cafbf45415e77074bb0cb42dba76c8684a")
CLIP = HubFiles(
    "timm/vit_large_patch14_clip_224.openai",
    "18d0535469bb561bf468d76c1d73aa35156c922b",
    ("open_clip_model.safetensors",),
)
DPT_LARGE = HubFiles("Intel/dpt-large", "bc15f29aa3a80d532f2ed650b5e16ac48d8958f9")
SD_VAE = HubFiles(
    "stabilityai/sd-vae-ft-mse", "31f26fdeee1355a5c34592e401dd41e45d25a493", ("diffusion_pytorch_model.safetensors",)
)
VGG16 = HubFiles("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f")
_TRANSFORMERS_FILES = ("config.json", "model.safetensors")
ZOEDEPTH = HubFiles("Intel/zoedepth-nyu-kitti", "f364d4c7936e91f465abba182208dd68142bf0ca", _TRANSFORMERS_FILES)
DETR = HubFiles("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", _TRANSFORMERS_FILES)


def load_transformer(cls: Any, files: HubFiles) -> Any:
    """A model of the transformers library, in evaluation mode and without its progress bar and its report."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        return cls.from_pretrained(files.download().parent, use_safetensors=True).eval()
    finally:
        logging.set_verbosity(verbosity)
