#!/usr/bin/env python3
"""Measures how far each --matmul, and PyTorch's bf16 autocast, moves a model's gradients.

The batch is a text's first 256 tokens, and the reference is PyTorch in float32. For each, it prints
the median and the largest relative error of a weight matrix's gradient, as JSON. Run it with an
interpreter that has transformers, after building the target lockstep_program.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import SMOLLM2, lockstep

CONTEXT = 256
LEARNING_RATE = 1024  # So large that rounding the new weights hides nothing of the gradient.

Matrices = dict[str, torch.Tensor]


def load(model: str) -> torch.nn.Module:
    loaded: torch.nn.Module = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return loaded


def matrices(model: torch.nn.Module) -> Matrices:
    return {name: weight for name, weight in model.named_parameters() if weight.dim() == 2}


def in_pytorch(model: str, text: Path, bf16: bool) -> Matrices:
    ids = torch.tensor(AutoTokenizer.from_pretrained(model)(text.read_text())["input_ids"])
    network = load(model)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        logits = network(ids[None, :CONTEXT]).logits[0]
    loss = torch.nn.functional.cross_entropy(logits.float(), ids[1 : CONTEXT + 1])
    weights = matrices(network)
    return dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))


def in_lockstep(model: str, text: Path, matmul: str) -> Matrices:
    """The change that one step of plain SGD makes."""
    with tempfile.TemporaryDirectory() as folder:
        lockstep(
            f"train --model {model} --data {text} --matmul {matmul} --context {CONTEXT} --batch 1 "
            f"--steps 1 --no-shuffle --val-fraction 0 --optimizer sgd --momentum 0 --clip 0 "
            f"--weight-decay 0 --lr {LEARNING_RATE} --schedule constant --warmup 0 "
            f"--out {folder}/run"
        )
        after = matrices(load(f"{folder}/run"))
        return {
            name: (before - after[name]).detach() / LEARNING_RATE
            for name, before in matrices(load(model)).items()
        }


def errors(gradients: Matrices, exact: Matrices) -> dict[str, float]:
    each = [float((gradients[name] - of).norm() / of.norm()) for name, of in exact.items()]
    return {"median": statistics.median(each), "largest": max(each)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default=SMOLLM2.preset)
    args = parser.parse_args()
    exact = in_pytorch(args.model, args.text, bf16=False)
    result = {"bf16": errors(in_pytorch(args.model, args.text, bf16=True), exact)}
    for matmul in ("fp32", "int16", "int8"):
        result[matmul] = errors(in_lockstep(args.model, args.text, matmul), exact)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
