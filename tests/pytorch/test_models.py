"""Compares the lockstep program with transformers: ids, loss, greedy samples and fine-tuning.

The environment variable LOCKSTEP names the program, and LOCKSTEP_MODELS the published models to
compare on, separated by spaces. They are fetched by name.
"""

import json
import os
import random
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import families
import torch
from huggingface_hub import snapshot_download
from precision import in_float64, random_model
from test_tokenizers import GPT2, PROSE
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, LlamaConfig, logging

MODELS = os.environ.get("LOCKSTEP_MODELS", GPT2).split()
TEXT = (PROSE + (Path(__file__).parents[2] / "LICENSE").read_text(encoding="utf-8")) * 5
PROMPT = "The ferry didn't"
CONTEXT = 32
BATCH = 3
MICRO_BATCH = 2
STEPS = 10
NEW_TOKENS = 16
LAYOUTS = [
    ([], {"world": 1, "zero": 0, "threads": 2}),
    (["--recompute"], {"world": 3, "zero": 3}),
    ([], {"world": 6, "pipeline": 3, "zero": 2}),
]
EXPERT_LAYOUTS = [
    ([], {"world": 2, "zero": 0, "expert_ranks": 2}),
    (["--recompute"], {"world": 4, "zero": 3, "expert_ranks": 2}),
    ([], {"world": 6, "pipeline": 2, "zero": 1, "expert_ranks": 3}),
]


def lockstep(command: str, *switches: str, **flags: object) -> Any:
    words = [os.environ["LOCKSTEP"], command, "--json", *switches]
    for name, value in flags.items():
        words += [f"--{name.replace('_', '-')}", str(value)]
    run = subprocess.run(words, capture_output=True, encoding="utf-8", check=False)
    if run.returncode != 0:
        raise AssertionError(f"{words} ended with {run.returncode}:\n{run.stderr}")
    return json.loads(run.stdout)


def loss_of(model: Any, windows: torch.Tensor) -> torch.Tensor:
    with in_float64(model):
        logits = model(windows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def cut(ids: list[int]) -> torch.Tensor:
    """Whole windows, each with the token after it."""
    return torch.tensor(ids).unfold(0, CONTEXT + 1, CONTEXT)


def greedy(model: Any, prompt: list[int], stop: int | None) -> list[int]:
    ids = list(prompt)
    for _ in range(NEW_TOKENS):
        with in_float64(model):
            token = model(torch.tensor([ids])).logits[0, -1].argmax().item()
        if token == stop:
            break
        ids.append(token)
    return ids[len(prompt) :]


def fine_tune(model: Any, windows: torch.Tensor, lr: float) -> list[float]:
    """The trainer's recipe. The model stays in eval mode, which stands for --dropout 0."""
    model.double()
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=lr, fused=True)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        batch = windows[step * BATCH : (step + 1) * BATCH]
        loss = loss_of(model, batch)
        if getattr(model.config, "output_router_logits", False):
            for part in batch.split(MICRO_BATCH):  # Each micro-batch is balanced by itself.
                weight = model.config.router_aux_loss_coef * len(part) / BATCH
                with in_float64(model):
                    loss = loss + weight * model(part[:, :-1]).aux_loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def random_gpt2(draw: random.Random, index: int) -> GPT2Config:
    heads = draw.choice([1, 2, 3, 5])
    return GPT2Config(
        vocab_size=draw.randrange(200, 257),
        n_positions=draw.randrange(CONTEXT + 1, 70),
        n_embd=heads * draw.choice([5, 8, 17]),
        n_layer=draw.randrange(2, 4),
        n_head=heads,
        n_inner=draw.choice([None, 13, 50]),
        layer_norm_epsilon=draw.choice([1e-5, 0.1]),
        activation_function=["gelu_new", "gelu", "gelu_pytorch_tanh"][index % 3],
        tie_word_embeddings=index % 2 == 0,
        scale_attn_weights=index % 4 != 1,
        scale_attn_by_inverse_layer_idx=index % 4 >= 2,
        bos_token_id=3,
        eos_token_id=4,
    )


def random_llama(draw: random.Random, index: int) -> LlamaConfig:
    key_value_heads = draw.choice([1, 2, 3])
    heads = key_value_heads * (1 + index % 3)
    return LlamaConfig(
        vocab_size=draw.randrange(200, 257),
        max_position_embeddings=draw.randrange(CONTEXT + 1, 70),
        hidden_size=heads * draw.choice([4, 10]),
        num_hidden_layers=draw.randrange(1, 4),
        num_attention_heads=heads,
        num_key_value_heads=key_value_heads,
        head_dim=draw.choice([None, 6, 16]),
        intermediate_size=draw.randrange(9, 70),
        rms_norm_eps=draw.choice([1e-6, 0.1]),
        rope_parameters={"rope_type": "default", "rope_theta": draw.choice([30.0, 1e4, 1e5])},
        tie_word_embeddings=index % 2 == 0,
        attention_bias=index % 4 == 1,
        mlp_bias=index % 4 >= 2,
    )


class ModelTest(unittest.TestCase):
    def setUp(self) -> None:
        logging.disable_progress_bar()
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.data = self.folder / "data.txt"
        self.data.write_bytes(TEXT.encode())
        self.short = self.folder / "short.txt"
        self.short.write_bytes(TEXT[:700].encode())

    def load(self, folder: Path) -> Any:
        model, report = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, experts_implementation="eager"
        )
        self.assertEqual({kind: keys for kind, keys in report.items() if keys}, {})
        return model.eval()

    def compare(self, name: str, folder: Path, tokenizer: Any, lr: float) -> None:
        """With no tokenizer, a token is a byte."""

        def encode(text: str) -> list[int]:
            if tokenizer is None:
                return list(text.encode())
            return tokenizer.encode(text, verbose=False)

        def loss_gap(ours: Path, theirs: Any) -> float:
            loss = lockstep("eval", model=ours, data=self.short, context=CONTEXT)["loss"]
            with torch.no_grad():
                return abs(loss - loss_of(theirs, cut(encode(TEXT[:700]))).item())

        model = self.load(folder)
        self.assertEqual(lockstep("tokenize", model=folder, data=self.data)["ids"], encode(TEXT))
        before = loss_gap(folder, model)
        self.assertLess(before, 1e-4)
        sample = lockstep("sample", model=folder, prompt=PROMPT, tokens=NEW_TOKENS, temperature=0)
        stop = None if tokenizer is None else tokenizer.eos_token_id
        with torch.no_grad():
            self.assertEqual(sample["ids"], greedy(model, encode(PROMPT), stop))

        out = self.folder / "out"
        recipe = {"steps": STEPS, "context": CONTEXT, "batch": BATCH, "lr": lr}
        recipe |= {
            "micro_batch": MICRO_BATCH,
            "schedule": "constant",
            "warmup": 0,
            "weight_decay": 0.1,
            "clip": 1,
        }
        recipe |= {"dropout": 0, "val_fraction": 0, "world": 2, "zero": 3, "matmul": "fp32"}
        lockstep("train", "--no-shuffle", model=folder, data=self.data, out=out, **recipe)
        log = (out / "log.jsonl").read_text(encoding="utf-8").splitlines()
        pairs = zip(log, fine_tune(model, cut(encode(TEXT)), lr), strict=True)
        during = [abs(json.loads(line)["loss"] - theirs) for line, theirs in pairs]
        self.assertTrue(all(gap < 1e-4 for gap in during), during)

        exported = self.load(out)
        after = loss_gap(out, exported)
        self.assertLess(after, 1e-4)
        self.assertLess(loss_gap(out, model), 1e-3)
        self.assertEqual(exported.config.eos_token_id, model.config.eos_token_id)
        if tokenizer is not None:
            self.assertEqual(AutoTokenizer.from_pretrained(out)(PROSE), tokenizer(PROSE))
        if name in families.MODELS:
            half = self.folder / f"{name} in bf16"
            lockstep("export", model=out, out=half, type="bf16")
            self.assertLess(loss_gap(half, self.load(half)), 1e-4)
            rounded = exported.to(torch.bfloat16).float().state_dict()
            torch.testing.assert_close(self.load(half).state_dict(), rounded, rtol=0, atol=0)

            has_experts = any("experts" in key for key in model.state_dict())
            for index, (switches, layout) in enumerate(LAYOUTS + has_experts * EXPERT_LAYOUTS):
                other = self.folder / f"{name} {index}"
                flags = recipe | layout | {"model": folder, "data": self.data, "out": other}
                lockstep("train", "--no-shuffle", *switches, **flags)
                weights = [(run / "model.safetensors").read_bytes() for run in (out, other)]
                self.assertTrue(weights[0] == weights[1], layout)
        print(f"{name}: loss {before:.1e}, steps {max(during):.1e}, exported loss {after:.1e}")

    def test_published_models(self) -> None:
        files = ["*config.json", "*token*.json", "vocab.json", "merges.txt", "model*.safetensors*"]
        for name in MODELS:
            with self.subTest(name):
                shutil.rmtree(self.folder / "out", ignore_errors=True)
                folder = Path(snapshot_download(name, allow_patterns=files))
                self.compare(name, folder, AutoTokenizer.from_pretrained(folder), lr=1e-4)

    def test_each_family(self) -> None:
        for name in families.MODELS:
            with self.subTest(name):
                shutil.rmtree(self.folder / "out", ignore_errors=True)
                folder = self.folder / name
                families.save_model(name, folder, TEXT)
                self.compare(name, folder, AutoTokenizer.from_pretrained(folder), lr=1e-3)

    def test_random_models(self) -> None:
        """Saved in each type, whole and in shards."""
        for index in range(8):
            for make in (random_gpt2, random_llama):
                config = make(random.Random(index), index)
                with self.subTest(config.to_json_string()):
                    torch.manual_seed(index)
                    model = random_model(AutoModelForCausalLM, config, noise=0.2)
                    dtype = [torch.float32, torch.bfloat16, torch.float16, torch.float64][
                        index // 2
                    ]
                    folder = self.folder / f"{config.model_type}-{index}"
                    shard = "10KB" if index % 3 == 0 else "1GB"
                    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
                    shutil.rmtree(self.folder / "out", ignore_errors=True)
                    self.compare(folder.name, folder, None, lr=3e-3)

    def test_a_model_from_scratch_loads_in_transformers(self) -> None:
        out = self.folder / "out"
        lockstep("train", data=self.data, steps=5, world=3, zero=2, out=out)
        ours = lockstep("eval", model=out, data=self.short, context=CONTEXT)["loss"]
        theirs = loss_of(self.load(out), cut(list(TEXT[:700].encode()))).item()
        self.assertAlmostEqual(ours, theirs, delta=1e-4)
        tokenizer = AutoTokenizer.from_pretrained(out)
        self.assertEqual(tokenizer.encode(PROSE + "é🙂"), list((PROSE + "é🙂").encode()))
        self.assertEqual(len(tokenizer), 256)


if __name__ == "__main__":
    unittest.main()
