"""Writes tests/io/fixtures/pytorch: what PyTorch computes in float64, for the C++ tests to match.

Usage: python tests/pytorch/make_fixtures.py
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

FOLDER = Path(__file__).parent.parent / "io" / "fixtures" / "pytorch"
STEPS = 10
VOCABULARY = 13
BATCH = 5
TIME = 7

OPTIMIZERS: dict[str, Callable[[list[Tensor]], torch.optim.Optimizer]] = {
    "sgd": partial(torch.optim.SGD, lr=0.01),
    "sgd_momentum": partial(
        torch.optim.SGD, lr=0.01, momentum=0.9, dampening=0.25, weight_decay=0.1
    ),
    "sgd_nesterov": partial(
        torch.optim.SGD, lr=0.01, momentum=0.9, nesterov=True, weight_decay=0.1
    ),
    "adamw": torch.optim.AdamW,
    "adafactor": torch.optim.Adafactor,
    "adafactor_tuned": partial(
        torch.optim.Adafactor, lr=0.5, beta2_decay=-0.5, eps=(0.1, 0.75), d=1.125, weight_decay=0.1
    ),
}


def gpt2() -> Any:
    config: dict[str, Any] = {
        "vocab_size": VOCABULARY,
        "n_positions": 8,
        "n_embd": 8,
        "n_layer": 2,
        "n_head": 2,
        "n_inner": 12,
        "embd_pdrop": 0.0,
        "attn_pdrop": 0.0,
        "resid_pdrop": 0.0,
        "bos_token_id": 11,
        "eos_token_id": 12,
    }
    return GPT2LMHeadModel(GPT2Config(**config))


def like_llama(model_type: str, **fields: Any) -> Any:
    """transformers does norms and rotary angles in float32, so those two are redone in float64."""
    width, head_width, theta, epsilon = 8, 4, 50.0, 1e-3
    config: dict[str, Any] = {
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 8,
        "hidden_size": width,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": head_width,
        "intermediate_size": 10,
        "rms_norm_eps": epsilon,
        "rope_parameters": {"rope_type": "default", "rope_theta": theta},
    }
    model: Any = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(model_type, **config, **fields), dtype=torch.float64
    )
    for name, module in list(model.named_modules()):
        if name.endswith("norm"):
            model.set_submodule(name, torch.nn.RMSNorm(len(module.weight), eps=epsilon))
    rates = theta ** (-torch.arange(0, head_width, 2) / head_width)
    angles = torch.outer(torch.arange(TIME), rates).repeat(1, 2)[None]
    model.model.rotary_emb.forward = lambda *_, **__: (angles.cos(), angles.sin())
    return model


def record_model(model: Any, folder: Path) -> None:
    """Saves the model as transformers does, and beside it what ten clipped AdamW steps make."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0, 0.5)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    tokens = torch.randint(VOCABULARY, (STEPS, BATCH, TIME + 1))
    record = {"tokens": tokens.int(), "losses": torch.zeros(STEPS), "norms": torch.zeros(STEPS)}
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, betas=(0.9, 0.95), weight_decay=0.1)
    for step, batch in enumerate(tokens):
        optimizer.zero_grad()
        logits = model(batch[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        torch.autograd.backward(loss)
        if step == 0:
            record |= {f"grad/{name}": p.grad.clone() for name, p in model.named_parameters()}
        record["losses"][step] = loss.item()
        record["norms"][step] = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    record |= {f"final/{name}": p.detach() for name, p in model.named_parameters()}
    save_file(record, folder / "expected.safetensors")


def record_optimizers(path: Path) -> None:
    """Step t fits the squares of each parameter to rows t and t + 1 of its targets."""
    shapes = {"vector": (7,), "matrix": (5, 6), "stack": (3, 4, 5)}
    start = {name: torch.randn(shape) for name, shape in shapes.items()}
    targets = {name: torch.randn(STEPS + 1, *shape) for name, shape in shapes.items()}
    record = {f"start/{name}": value for name, value in start.items()}
    record |= {f"targets/{name}": value for name, value in targets.items()}
    for kind, make in OPTIMIZERS.items():
        weights = {name: value.clone().requires_grad_() for name, value in start.items()}
        optimizer = make(list(weights.values()))
        for step in range(STEPS):
            optimizer.zero_grad()
            for name, weight in weights.items():
                error = weight * weight - targets[name][step : step + 2]
                torch.autograd.backward((error * error).sum() / 2)
            optimizer.step()
        record |= {f"{kind}/{name}": weight.detach() for name, weight in weights.items()}
    save_file(record, path)


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    record_model(gpt2(), FOLDER / "gpt2")
    record_model(like_llama("llama"), FOLDER / "llama")
    record_optimizers(FOLDER / "optimizers.safetensors")
    # Two families that are not built in, for tests/io/added_family_test.cpp.
    ids = {"bos_token_id": 11, "eos_token_id": 12}
    record_model(like_llama("arcee", mlp_bias=True, **ids), FOLDER / "arcee")
    record_model(like_llama("olmo2", **ids), FOLDER / "olmo2")


if __name__ == "__main__":
    main()
