"""Mixed precision, chosen by the hardware."""

import torch

from fourdiff_core.config import Precision
from fourdiff_core.networks.hub_depth import HubDepth
from fourdiff_core.networks.onednn import use_onednn
from fourdiff_core.networks.zoedepth import ZoeDepth

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """bf16 where it is native, fp16 on older GPUs, fp32 on other CPUs."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        # `is_bf16_supported` also counts emulation, which is slower than fp32.
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    cpu = torch.cpu.get_capabilities()
    return torch.bfloat16 if cpu.get("avx512_bf16") or cpu.get("amx_bf16") else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def precast(dtype: torch.dtype, *networks: torch.nn.Module) -> None:
    """Makes once, and keeps, the casts that autocast would make at every call. The results are the same.

    The networks can no longer be trained afterwards.
    """
    for network in networks:
        if type(network) in (torch.nn.Linear, torch.nn.Conv2d, torch.nn.ConvTranspose2d):  # not DisparityOutput
            network.requires_grad_(False).to(dtype)
            if dtype == torch.float32:
                use_onednn(network)
        elif isinstance(network, ZoeDepth):
            precast(dtype, *network.low_precision_parts())
        elif not isinstance(network, HubDepth):
            precast(dtype, *network.children())
