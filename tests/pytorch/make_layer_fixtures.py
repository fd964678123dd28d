"""Writes tests/networks/fixtures: what PyTorch's ops, layers and optimizers give in float64.

Usage: python tests/pytorch/make_layer_fixtures.py

A case has its inputs, its layer's first state, and one vector of all that is expected: the output,
the gradients of the inputs and of the parameters, and the buffers afterwards.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

FILE = Path(__file__).parent.parent / "networks" / "fixtures" / "pytorch.safetensors"
INF = math.inf
STEPS = 8

tensors: dict[str, Tensor] = {}
notes: dict[str, str] = {}


def noise(*shape: int) -> Tensor:
    """Normal values that float32 holds exactly, so that both types get the same input."""
    return torch.randn(shape).float().double()


def numbers(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).double()


def flat(*parts: Tensor) -> Tensor:
    return torch.cat([part.flatten().double() for part in parts])


def case(name: str, run: Callable[..., Tensor], *inputs: Tensor, layer: Any = None) -> None:
    layer = layer if layer is not None else nn.Identity()
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    for index, x in enumerate(inputs):
        tensors[f"{name}/input/{index}"] = (x.byte() if x.dtype == torch.bool else x).clone()
    for key, value in layer.state_dict().items():
        if value.is_floating_point():
            value.copy_(
                noise(*value.shape).abs() if "running_var" in key else noise(*value.shape) / 2
            )
        tensors[f"{name}/state/{key}"] = value.clone()
    out = run(*leaves)
    if out.requires_grad:
        upstream = (torch.arange(out.numel()) * 7 % 11 - 4.5) / 4
        out.flatten().backward(upstream)
    grads = [x.grad for x in [*leaves, *layer.parameters()] if x.grad is not None]
    tensors[f"{name}/expected"] = flat(out.detach(), *grads, *layer.buffers())
    notes[name] = " ".join([str(list(out.shape)), *(key for key, _ in layer.named_parameters())])


def module(name: str, layer: Any, *inputs: Tensor, run: Any = None) -> None:
    case(name, partial(run, layer) if run else layer, *inputs, layer=layer)


def ops() -> None:
    x = noise(2, 3, 5)
    kinks = numbers(-1e4, -30, -3.5, -1, -1e-20, 0, 1e-20, 0.5, 3.5, 7, 30, 1e4)
    for name in ["logsigmoid", "mish", "relu6", "hardswish"]:
        case(name, getattr(F, name), kinks)
    case("hardsigmoid", lambda x: F.relu6(x + 3) / 6, kinks)  # PyTorch's slope is a float32 1/6.
    case("leaky_relu", F.leaky_relu, kinks)
    case("elu tails", partial(F.elu, alpha=1.5), kinks)
    case("softplus tails", partial(F.softplus, beta=2, threshold=100), kinks)
    case("log1p tails", torch.log1p, numbers(-2, -1, -0.999, -1e-20, 0, 1e-9, 3, 1e30, INF))
    angles = numbers(0, 1e-20, -1, 3.1415927, 100, -12345.678, 1e10, 1e30, INF)
    case("sin tails", torch.sin, angles)
    case("cos tails", torch.cos, angles)

    left = numbers(-INF, -1, 0, 2, math.nan).view(5, 1)
    right = numbers(0, 2, INF, math.nan)
    tests = [torch.lt, torch.le, torch.gt, torch.ge, torch.eq, torch.ne]
    case("comparisons", lambda a, b: torch.stack([test(a, b) for test in tests]), left, right)
    case("logic", lambda x: torch.stack([~(x > 0), (x > 0) & (x < 1), (x < 0) | (x > 1)]), x)
    case("maximum", torch.maximum, left, right)
    case("minimum", torch.minimum, left, right)
    case("clamp", lambda x: x.clamp(-1, 0.5), kinks)
    case("where", torch.where, noise(3, 1) > 0, x, noise(5))
    case("masked_fill", lambda x, mask: x.masked_fill(mask, -INF), x, noise(2, 1, 5) > 0)

    case("sum", lambda x: x.sum((0, -1)), x)
    case("mean", lambda x: x.mean((2, 1), True), x)
    case("max", lambda x: x.amax((0, 2)), x)
    case("min", lambda x: flat(x.amin(1), x.min(), x.argmin(1)), x)
    case("var", lambda x: flat(x.var((0, 2)), x.var(), x.var(1, correction=0)), x + 100)
    case("stddev", lambda x: x.std(1), torch.cat([noise(2, 3), torch.ones(1, 3)]))
    case("logsumexp", lambda x: x.logsumexp(1), numbers(1e4, 9999, -INF, -1e4, -9998, 0).view(2, 3))

    case("gather", lambda x, i: x.gather(1, i), x, torch.randint(3, (2, 7, 4)))
    case("index_select", lambda x, i: x.index_select(2, i), x, torch.tensor([4, 0, 4]))
    case("select", lambda x: x[:, -1], x)
    case("stack", lambda a, b: torch.stack([a, b, a], -2), noise(2, 3), noise(2, 3))
    case("chunk", lambda x: torch.cat(x.chunk(4, 2)[::-1], 2), x)
    case("squeeze", lambda x: x.squeeze(1).squeeze().unsqueeze(-2), noise(1, 3, 1, 2))
    case("expand", lambda x: x.expand(2, -1, 4).reshape(-1, 2), noise(3, 1))
    case("pad", lambda x: F.pad(x, (2, -1, 0, 3), value=1.5), x)
    for mode in ["reflect", "replicate", "circular"]:
        case(f"pad {mode}", partial(F.pad, pad=(4, 1, 0, 2), mode=mode), x)
    case("one_hot", partial(F.one_hot, num_classes=4), torch.tensor([[3, 0], [1, 1]]))
    case("arange", lambda: flat(torch.arange(3), torch.arange(1, 0, -0.375), torch.ones(2)))


def losses() -> None:
    a, b = noise(3, 4) * 2, noise(3, 4)
    b[0, 0] = a[0, 0]
    case("mse each", partial(F.mse_loss, reduction="none"), a, b)
    case("l1", F.l1_loss, a, b)
    case("huber", partial(F.huber_loss, reduction="sum", delta=1.5), a, b)
    case("smooth_l1", partial(F.smooth_l1_loss, beta=0.5), a, b)

    logits = numbers(-1e4, -90, -1, 0, 0, 0, 20, 1e4).view(2, 4)
    truth = numbers(1, 0, 0.25, 0, 1, 0.5, 1, 0).view(2, 4)
    weight = numbers(0.5, 2, 0, 3)
    bce = F.binary_cross_entropy_with_logits
    case("bce logits", partial(bce, reduction="none"), logits, truth)
    case("bce logits weighted", partial(bce, weight=weight, pos_weight=weight + 1), logits, truth)
    guesses = numbers(0, 0, 0.25, 1, 1, 0.5, 0.75, 0.125).view(2, 4)
    case("bce", partial(F.binary_cross_entropy, target=truth, weight=weight), guesses)

    soft = noise(3, 4).softmax(1).float().double()
    sparse = numbers(0, 1, 0, 0, 0.5, 0, 0.5, 0, 0.25, 0.25, 0.25, 0.25).view(3, 4)
    case("kl_div", partial(F.kl_div, reduction="batchmean"), a, soft)
    case("kl_div zeros", partial(F.kl_div, target=sparse, reduction="sum"), a)
    case("kl_div log", partial(F.kl_div, reduction="none", log_target=True), a, b)

    scores = noise(6, 4) * numbers(1, 1, 1e3, 1, 30, 1).view(6, 1)
    classes = torch.tensor([3, -100, 0, 2, 1, 1])
    entropy = F.cross_entropy
    case("classes each", partial(entropy, reduction="none"), scores, classes)
    case("classes weighted", partial(entropy, weight=weight, label_smoothing=0.25), scores, classes)
    case("nll", partial(F.nll_loss, weight=weight, ignore_index=1), scores, classes.clamp(0))
    case("soft", entropy, a, soft)
    case("soft weighted", partial(entropy, weight=weight, label_smoothing=0.25), a, sparse)


def image_layers() -> None:
    images, sequences = noise(3, 4, 5, 3), noise(3, 4, 7)
    module("Conv2d", nn.Conv2d(4, 6, 2, stride=2, padding=1, dilation=2, groups=2), images)
    module("Conv2d depthwise", nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=False), images)
    module("Conv1d", nn.Conv1d(4, 2, 3, stride=2, padding=3, dilation=2, groups=2), sequences)
    module("ConvTranspose2d", nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2), noise(2, 4, 2, 3))
    module(
        "ConvTranspose2d dilated",
        nn.ConvTranspose2d(1, 2, 2, 1, 0, 2, dilation=3),
        noise(1, 1, 1, 2),
    )
    module("MaxPool1d", nn.MaxPool1d(3, 2, 1), sequences)
    module("AvgPool1d", nn.AvgPool1d(3, 2, 1), sequences)
    module("AdaptiveAvgPool1d", nn.AdaptiveAvgPool1d(3), sequences)
    module("AdaptiveMaxPool1d", nn.AdaptiveMaxPool1d(2), sequences)
    module("AdaptiveAvgPool2d", nn.AdaptiveAvgPool2d((3, 4)), noise(1, 2, 5, 3))
    module("AdaptiveMaxPool2d", nn.AdaptiveMaxPool2d(2), noise(1, 2, 5, 3))
    module("BatchNorm2d", nn.BatchNorm2d(4), images)
    module("BatchNorm2d eval", nn.BatchNorm2d(4).eval(), images)
    module("BatchNorm1d", nn.BatchNorm1d(3, eps=0.01, momentum=0.5), noise(2, 3))
    module("BatchNorm1d constant", nn.BatchNorm1d(1), torch.full((3, 1, 5), 4096.0))
    bare = nn.BatchNorm1d(4, affine=False, track_running_stats=False)
    module("BatchNorm1d bare", bare.eval(), sequences)
    module("GroupNorm", nn.GroupNorm(2, 4), images)


def recur(layer: Any, x: Tensor, lengths: Tensor, *first: Tensor) -> Tensor:
    order = {"batch_first": layer.batch_first}
    packed = pack_padded_sequence(x, lengths, enforce_sorted=False, **order)
    out, last = layer(packed, first if len(first) == 2 else first[0])
    padded, _ = pad_packed_sequence(out, total_length=x.size(int(layer.batch_first)), **order)
    return flat(padded, *last)


def sequence_layers() -> None:
    lengths = torch.tensor([2, 4, 1])
    padded = noise(3, 5, 2)
    padded[2, 1:] = math.nan
    lstm = nn.LSTM(2, 3, num_layers=2, batch_first=True, bidirectional=True)
    module("LSTM", lstm, padded, lengths, noise(4, 3, 3), noise(4, 3, 3), run=recur)
    module("LSTM plain", nn.LSTM(2, 1, bias=False), noise(3, 1, 2) * 50, run=lambda m, x: m(x)[0])
    gru = nn.GRU(2, 3, num_layers=2, bidirectional=True)
    module("GRU", gru, noise(4, 3, 2), lengths, noise(4, 3, 3), run=recur)

    def attend(layer: Any, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
        return layer(q, k, v, masks[0], need_weights=False, attn_mask=masks[1])[0]

    padding = torch.arange(5) >= torch.tensor([[5], [2]])
    forbidden = torch.tensor([[0, 0, 1, 0, 0], [1, 1, 0, 0, 1], [0, 1, 0, 0, 0]]).bool()
    cross = nn.MultiheadAttention(6, 2, kdim=3, vdim=1)
    operands = noise(3, 2, 6), noise(5, 2, 3), noise(5, 2, 1)
    module("attention across", cross, *operands, padding, forbidden, run=attend)
    packed = nn.MultiheadAttention(4, 2, batch_first=True, bias=False)
    operands = noise(2, 3, 4), noise(2, 5, 4), noise(2, 5, 4)
    module("attention offsets", packed, *operands, noise(2, 5), noise(4, 3, 5), run=attend)

    def encode(layer: Any, x: Tensor, mask: Tensor) -> Tensor:
        return layer(x, src_key_padding_mask=mask)

    def encode_causally(layer: Any, x: Tensor) -> Tensor:
        return layer(x, torch.ones(3, 3).triu(1).bool())

    layer = nn.TransformerEncoderLayer(4, 2, 5, 0, batch_first=True)
    module("encoder layer", layer, noise(2, 5, 4), padding, run=encode)
    layer = nn.TransformerEncoderLayer(3, 1, 2, 0, "gelu", 0.01, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    module("encoder", encoder, noise(3, 2, 3), run=encode_causally)


def optimizers() -> None:
    """Each fits the squares of some weights to a moving target. The moving average follows them."""
    start, targets = noise(19), noise(STEPS, 19)
    tensors.update({"optimizers/start": start, "optimizers/targets": targets})
    rms = torch.optim.RMSprop
    for name, make in {
        "Adam": torch.optim.Adam,
        "Adam tuned": partial(torch.optim.Adam, lr=0.1, betas=(0.5, 0.75), weight_decay=0.25),
        "RMSprop": rms,
        "RMSprop tuned": partial(rms, alpha=0.9, weight_decay=0.25, momentum=0.5, centered=True),
    }.items():
        model = nn.ParameterList([start.clone()])
        average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.75))
        optimizer = make(model.parameters())
        for target in targets:
            optimizer.zero_grad()
            F.mse_loss(model[0] ** 2, target).backward()
            optimizer.step()
            average.update_parameters(model)
        tensors[f"optimizers/{name}"] = flat(model[0], average.module[0]).detach()


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    for record in [ops, losses, image_layers, sequence_layers, optimizers]:
        record()
    save_file(tensors, FILE, notes)


if __name__ == "__main__":
    main()
