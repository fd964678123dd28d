#!/usr/bin/env python3
"""Trains the same new adapter for ten steps in PEFT and in Lockstep, and compares the losses.

The arguments are a model, a text file, and a folder to work in. It prints JSON.
"""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers
from workloads import SMOLLM2, lockstep

STEPS = 10
RATE = 2e-4


def peft_losses(name: str, ids: list[int], first: Path) -> list[float]:
    """Saves the adapter in `first` before it trains it."""
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    )
    model.eval().save_pretrained(first)  # Eval mode stands for --dropout 0.
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    adam = torch.optim.AdamW(weights, lr=RATE, weight_decay=0.01)
    windows = torch.tensor(ids).unfold(0, SMOLLM2.context + 1, SMOLLM2.context)
    losses = []
    for batch in windows.split(SMOLLM2.batch)[:STEPS]:
        logits = model(batch[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        adam.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        adam.step()
        losses.append(loss.item())
    return losses


def main(name: str, text: Path, folder: Path) -> None:
    ids = lockstep(f"tokenize --model {name} --data {text}")["ids"]
    theirs = peft_losses(name, ids, folder / "first")
    lockstep(
        f"train --model {folder / 'first'} --data {text} --out {folder / 'run'} --no-shuffle "
        f"--context {SMOLLM2.context} --batch {SMOLLM2.batch} --steps {STEPS} --lr {RATE} "
        "--schedule constant --weight-decay 0.01 --clip 1 --dropout 0 --val-fraction 0"
    )
    log = (folder / "run/log.jsonl").read_text(encoding="utf-8").splitlines()
    print(json.dumps({"peft": theirs, "lockstep": [json.loads(line)["loss"] for line in log]}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
