"""Choosing a device, copying to it, and saying why a GPU cannot be used."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from fourdiff_core.errors import FourdiffError


def default_device() -> torch.device:
    """The GPU if there is one."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", torch.cuda.current_device())
    check_kernels(device)
    return device


def assigned_device(gpu: bool) -> torch.device:
    """For a worker that was given a GPU or none. Going on with one CPU thread in a GPU's place would waste days."""
    if not gpu:
        return torch.device("cpu")
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA fails an assertion
        raise FourdiffError(
            f"This worker was given a GPU that torch {torch.__version__} cannot use: {error}\nCheck that `nvidia-smi` "
            "works on its node and inside its container. Then update the driver, or install a build of torch for it."
        ) from None
    return default_device()


def upload(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor.to(device)`, without waiting for the work that a GPU has queued, as a copy from pageable memory does."""
    if tensor.device.type != "cpu" or torch.device(device).type != "cuda":
        return tensor.to(device)
    if not tensor.is_pinned():
        # `pin_memory` keeps the strides, so it refuses an expanded tensor and leaves the gaps in a slice.
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=True)


def requires_static_shapes(tensor: Tensor) -> bool:
    """Return whether no shape and no branch may depend on the values of `tensor`.

    Reading a value makes the host wait for a GPU, and breaks a compiled graph. Only eager CPU code can do it for free.
    """
    return not tensor.is_cpu or torch.compiler.is_compiling()


def disable_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Run the enclosed operators in their inputs' precision. The meta device has no autocast to disable."""
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def check_kernels(device: torch.device) -> None:
    """Names a torch build that cannot run on this GPU, before its first kernel fails obscurely."""
    major, minor = torch.cuda.get_device_capability(device)
    built = torch.cuda.get_arch_list()
    for architecture in built:
        kind, _, number = architecture.partition("_")
        needs = divmod(int(number.rstrip("af")), 10)
        # Machine code runs on later cards of its own generation; PTX is compiled for any later card.
        if needs <= (major, minor) and (kind == "compute" or needs[0] == major):
            return
    raise FourdiffError(
        f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)} (sm_{major}{minor}); it is "
        f"built for {', '.join(built)}. Install a build for this card: a V100 needs torch below 2.15 for CUDA 12.6."
    )
