"""Compares the lockstep program's adapters with PEFT's, in both directions.

The environment variable LOCKSTEP names the program.
"""

import contextlib
import copy
import json
import tempfile
import unittest
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from precision import add_noise, random_model, redraw_adapters
from test_models import BATCH, CONTEXT, STEPS, TEXT, cut, fine_tune, lockstep, loss_of
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

CASES = {
    "gpt2": (
        GPT2Config(vocab_size=256, n_positions=64, n_embd=24, n_layer=2, n_head=2),
        LoraConfig(r=3, lora_alpha=5, target_modules="all-linear", fan_in_fan_out=True),
    ),
    "llama": (
        LlamaConfig(
            vocab_size=256,
            hidden_size=24,
            intermediate_size=40,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
        ),
        LoraConfig(r=4, lora_alpha=8, target_modules=r".*(v|1\.mlp\.\w+)_proj", use_rslora=True),
    ),
}


class Adapters(unittest.TestCase):
    def compare(self, folder: Path, config: Any, lora: Any) -> None:
        torch.manual_seed(0)
        config.initializer_range = 0.2
        random_model(AutoModelForCausalLM, config).save_pretrained(folder / "base")
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(folder / "base"), lora).eval()
        redraw_adapters(model)
        model.save_pretrained(folder / "first")
        data = folder / "text.txt"
        data.write_bytes(TEXT.encode())
        windows = cut(list(TEXT.encode()))

        expected = fine_tune(model, windows, lr=0.01)
        lockstep(
            "train",
            "--no-shuffle",
            model=folder / "first",
            data=data,
            out=folder / "run",
            matmul="fp32",
            context=CONTEXT,
            batch=BATCH,
            steps=STEPS,
            lr=0.01,
            schedule="constant",
            weight_decay=0.1,
            dropout=0,
            val_fraction=0,
            world=2,
            zero=3,
        )
        lines = (folder / "run/log.jsonl").read_text(encoding="utf-8").splitlines()
        losses = [json.loads(line)["loss"] for line in lines]
        gap = max(abs(ours - theirs) for ours, theirs in zip(losses, expected, strict=True))
        print(f"{config.model_type}: ten losses are within {gap:.1e} of PEFT's")
        self.assertLess(gap, 1e-4)

        lockstep("export", model=folder / "run", out=folder / "merged")
        with torch.no_grad():
            trained = loss_of(model, windows[:8]).item()
            with model.disable_adapter():
                self.assertGreater(loss_of(model, windows[:8]).item(), trained + 0.05)
            for ours in (
                AutoPeftModelForCausalLM.from_pretrained(folder / "run"),
                AutoModelForCausalLM.from_pretrained(folder / "merged"),
            ):
                loss = loss_of(ours.eval(), windows[:8]).item()
                self.assertAlmostEqual(loss, trained, delta=1e-4)

    def test_ten_steps_match_and_the_result_loads_in_peft(self) -> None:
        for name, (config, lora) in CASES.items():
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                self.compare(Path(folder), config, lora)

    def compare_rows(self, config: Any, tokens: Any) -> None:
        torch.manual_seed(0)
        random_model(AutoModelForCausalLM, config).save_pretrained("base")
        lora = LoraConfig(
            r=2, target_modules="all-linear", task_type="CAUSAL_LM", trainable_token_indices=tokens
        )
        model = get_peft_model(AutoModelForCausalLM.from_pretrained("base"), lora).eval()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.requires_grad:
                    add_noise(parameter.zero_(), 0.3)
        model.save_pretrained("first")
        windows = cut(list(TEXT.encode()))[:8]
        Path("text.txt").write_bytes(TEXT.encode()[: 8 * CONTEXT + 1])
        data = {"data": "text.txt", "context": CONTEXT}
        first = lockstep("eval", model="first", **data)["loss"]
        self.assertAlmostEqual(first, loss_of(model, windows).item(), delta=1e-4)

        lockstep("train", model="first", out="run", steps=5, lr=0.01, val_fraction=0, **data)
        lockstep("export", model="run", out="merged")
        trained = lockstep("eval", model="run", **data)["loss"]
        self.assertLess(trained, first - 0.05)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*(Unexpected keyword|missing adapter keys)")
            adapted = AutoPeftModelForCausalLM.from_pretrained("run")
        for ours in (adapted, AutoModelForCausalLM.from_pretrained("merged")):
            self.assertAlmostEqual(loss_of(ours.eval(), windows).item(), trained, delta=1e-4)

    def test_trained_rows_of_tokens_go_both_ways(self) -> None:
        space, letter = ord(" "), ord("e")
        for name, tied, tokens in (
            ("gpt2", True, [letter, space]),
            ("llama", True, [letter, space]),
            ("llama", False, [space]),
            ("llama", False, {"embed_tokens": [space], "lm_head": [letter, space]}),
        ):
            config = copy.deepcopy(CASES[name][0])
            config.tie_word_embeddings = tied
            with (
                self.subTest(name, tied=tied, tokens=tokens),
                tempfile.TemporaryDirectory() as folder,
                contextlib.chdir(folder),
            ):
                self.compare_rows(config, tokens)


if __name__ == "__main__":
    unittest.main()
