"""Compares five outer steps of `--sync-every` with DiLoCo as its paper gives it, in PyTorch."""

import copy
import tempfile
import unittest
from pathlib import Path

import torch
from precision import random_model
from test_models import CONTEXT, TEXT, cut, lockstep, loss_of
from transformers import AutoModelForCausalLM, LlamaConfig

ISLANDS = 2
INNER_STEPS = 3
OUTER_STEPS = 5
BATCH = 4
LR = 1e-3


def diloco(shared, windows):
    islands = [copy.deepcopy(shared) for _ in range(ISLANDS)]
    inner = [torch.optim.AdamW(each.parameters(), lr=LR, weight_decay=0) for each in islands]
    outer = torch.optim.SGD(shared.parameters(), lr=0.7, momentum=0.9, nesterov=True)
    for step in range(INNER_STEPS * OUTER_STEPS):
        batch = windows[step * BATCH : (step + 1) * BATCH]
        for number, (model, optimizer) in enumerate(zip(islands, inner, strict=True)):
            optimizer.zero_grad()
            loss_of(model, batch[number::ISLANDS]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        if (step + 1) % INNER_STEPS == 0:
            copies = [each.parameters() for each in islands]
            for weight, *theirs in zip(shared.parameters(), *copies, strict=True):
                weight.grad = (weight - torch.stack(theirs).mean(0)).detach()
            outer.step()
            for model in islands:
                model.load_state_dict(shared.state_dict())


class DiLoCoTest(unittest.TestCase):
    def test_five_outer_steps(self):
        torch.manual_seed(0)
        sizes = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 2}
        config = LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes)
        model = random_model(AutoModelForCausalLM, config)
        with tempfile.TemporaryDirectory() as name:
            start, data, out = (Path(name, part) for part in ("start", "data.txt", "out"))
            model.save_pretrained(start)
            data.write_bytes(TEXT.encode())
            recipe = {"steps": INNER_STEPS * OUTER_STEPS, "context": CONTEXT, "batch": BATCH}
            recipe |= {"micro_batch": 1, "islands": ISLANDS, "sync_every": INNER_STEPS, "lr": LR}
            recipe |= {"schedule": "constant", "warmup": 0, "weight_decay": 0, "val_fraction": 0}
            recipe |= {"world": 4, "zero": 3, "matmul": "fp32"}
            lockstep("train", "--no-shuffle", model=start, data=data, out=out, **recipe)
            ours = AutoModelForCausalLM.from_pretrained(out).double()

        before = copy.deepcopy(model.double())
        diloco(model, cut(list(TEXT.encode())))

        def gap(other):
            pairs = zip(model.parameters(), other.parameters(), strict=True)
            return max((left - right).abs().max().item() for left, right in pairs)

        print(f"DiLoCo: the weights moved by {gap(before):.1e}, and differ by {gap(ours):.1e}")
        self.assertGreater(gap(before), 1e-2)
        self.assertLess(gap(ours), 1e-4)
