"""Keeps PyTorch's float32, whose last bits depend on the CPU, out of inputs and references.

Ten steps of Adam can magnify those bits ten thousand times.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def random_model(kind: Any, config: Any, noise: float = 0) -> Any:
    """A float32 model, with normal noise of that deviation added to each initial weight.

    The numbers are drawn in float64, where one seed gives the same ones on each CPU.
    """
    model = kind.from_config(config, dtype=torch.float64)
    scalars = [buffer for name, buffer in model.named_buffers() if "layer_scalar" in name]
    for tensor in [*model.parameters(), *scalars]:
        add_noise(tensor, noise)
    return model.float()


def add_noise(tensor: torch.Tensor, deviation: float) -> None:
    with torch.no_grad():
        tensor.copy_(tensor + deviation * torch.randn_like(tensor, dtype=torch.float64))


def redraw_adapters(model: Any) -> None:
    """As PEFT draws them, but in float64."""
    for name, weight in model.named_parameters():
        if "lora_A" in name:
            drawn = torch.empty_like(weight, dtype=torch.float64)
            weight.data.copy_(torch.nn.init.kaiming_uniform_(drawn, a=5**0.5))


def round_after_each_step(optimizer: Any, dtype: torch.dtype) -> None:
    """Rounds float64 weights as Lockstep's are stored, which loses much of a tiny update."""

    def round_weights(*_: Any) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.data.copy_(weight.data.to(dtype))

    optimizer.register_step_post_hook(round_weights)


class Widening(TorchFunctionMode):
    """Gives float64 wherever float32 is asked for."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        named = {name: widened(value) for name, value in (kwargs or {}).items()}
        function = torch.Tensor.double if func is torch.Tensor.float else func
        return function(*map(widened, args), **named)


@contextmanager
def in_float64(model: Any) -> Iterator[None]:
    """Converts the model for good, and overrides casts to float32 inside the block.

    After `model.double()` alone, transformers still computes norms, routers and losses in float32.
    """
    model.double()
    with Widening():
        yield
