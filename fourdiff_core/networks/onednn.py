"""Faster fp32 linear layers on a CPU."""

import torch


def use_onednn(*networks: torch.nn.Module) -> None:
    """For inference in fp32 on a CPU. torch gives linear layers to MKL, which has half of oneDNN's speed on AMD's with
    AVX-512, and is the faster on those without."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_f")):
        return
    for layer in (layer for network in networks for layer in network.modules() if type(layer) is torch.nn.Linear):
        if layer.weight.is_cpu and layer.weight.numel() >= 512**2:
            layer.__class__ = _OneDnnLinear


class _OneDnnLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # The public form, through `to_mkldnn`, takes three times as long as this one and gains nothing on MKL.
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
