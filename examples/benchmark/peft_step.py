#!/usr/bin/env python3
"""Times steps of PEFT's LoRA on every linear layer of a model's blocks, and prints JSON."""

import json
import resource
import statistics
import sys
import time

import peft
import torch
import transformers


def main(name: str, context: int, batch: int, steps: int) -> None:
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    adapters = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(base, adapters).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    adam = torch.optim.AdamW(weights, lr=1e-4, fused=True)
    ends = []
    for tokens in torch.randint(base.config.vocab_size, (steps + 2, batch, context)):
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        adam.step()
        adam.zero_grad()
        ends.append(time.perf_counter())
    seconds = statistics.median(ends[step] - ends[step - 1] for step in range(2, len(ends)))
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"step_ms": 1000 * seconds, "peak_resident_bytes": resident}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
