"""Runs the GGUF files of `lockstep export` in llama.cpp, and compares it with Lockstep.

The environment variable LOCKSTEP names the program, and LLAMA_CPP the folder that holds
llama-completion, llama-perplexity and llama-tokenize.
"""

import json
import math
import os
import re
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any
from unittest import mock

from families import MODELS, save_model
from huggingface_hub import snapshot_download
from test_models import lockstep
from test_tokenizers import PROSE, SMOLLM2, WORDS
from transformers import AutoTokenizer, logging

ROOT = Path(__file__).parents[2]
LICENSE = (ROOT / "LICENSE").read_text(encoding="utf-8")
# llama.cpp applies no normalizer, so the text has only composed characters.
TEXT = (PROSE + LICENSE + WORDS.split("e\u0301")[0]) * 3 + "end"
EXACT = ["--threads", "2", "--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup"]


def llama(tool: str, model: Path, *words: object) -> subprocess.CompletedProcess[str]:
    command = [f"{os.environ['LLAMA_CPP']}/llama-{tool}", "-m", str(model), *map(str, words)]
    # Its log is written by a thread that it does not wait for, so on a busy machine the end is
    # sometimes lost. Only such a run is repeated.
    last_line = {"perplexity": "PPL = ", "completion": "graphs reused"}.get(tool, "")
    for _ in range(10):
        run = subprocess.run(
            command,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            stdin=subprocess.DEVNULL,
            timeout=300,
            check=False,
        )
        if run.returncode != 0:
            raise AssertionError(f"{command} ended with {run.returncode}:\n{run.stderr[-2000:]}")
        if last_line in run.stdout + run.stderr:
            break
    return run


class LlamaCppTest(unittest.TestCase):
    def setUp(self) -> None:
        logging.disable_progress_bar()
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.data = self.folder / "data.txt"
        self.data.write_bytes(TEXT.encode())

    def export(self, model: Path, kind: str) -> Path:
        file = self.folder / f"{model.name}-{kind}.gguf"
        lockstep("export", model=model, out=file, format="gguf", type=kind)
        return file

    def same_ids(self, model: Path, file: Path) -> list[int]:
        ids: list[int] = lockstep("tokenize", model=model, data=self.data)["ids"]
        theirs = llama("tokenize", file, "-f", self.data, "--ids", "--no-escape").stdout
        self.assertTrue(json.loads(theirs) == ids, f"{theirs[:300]} are not {ids[:60]}")
        return ids

    def our_perplexity(self, model: Path, ids: list[int]) -> float:
        """Of the tokens that llama.cpp scores: those after the middle one."""

        def total_loss(count: int) -> float:
            tokens = self.folder / "tokens.bin"
            header = struct.pack("<3i", 20240520, 1, count + 1).ljust(1024, b"\0")
            tokens.write_bytes(header + struct.pack(f"<{count + 1}H", *ids[: count + 1]))
            return float(count * lockstep("eval", model=model, data=tokens, context=count)["loss"])

        half = len(ids) // 2
        return math.exp((total_loss(len(ids) - 1) - total_loss(half)) / (half - 1))

    def check_perplexity(self, file: Path, context: int, ours: float, limit: float) -> None:
        sizes = ["-c", context, "-b", context, "--chunks", 1]
        run = llama("perplexity", file, "-f", self.data, "--no-escape", *sizes, *EXACT)
        (theirs,) = re.findall(r"PPL = ([\d.]+)", run.stdout + run.stderr)
        gap = abs(float(theirs) / ours - 1)
        print(f"{file.name}: perplexity {theirs}, ours {ours:.4f}, {gap:.4%} apart")
        self.assertLess(gap, limit)

    def test_each_family(self) -> None:
        logging.set_verbosity_error()  # It warns that YaRN's factor is not that of the positions.
        for name in MODELS:
            with self.subTest(name):
                model = self.folder / name
                sizes = {"hidden_size": 96, "intermediate_size": 40, "max_position_embeddings": 256}
                save_model(name, model, PROSE + LICENSE, **sizes)
                if name.endswith(("with windows", "with balancing")):
                    field = "sliding_window" if "windows" in name else "norm_topk_prob"
                    self.assertRaisesRegex(AssertionError, field, self.export, model, "f32")
                    continue
                file = self.export(model, "f32")
                ours = self.our_perplexity(model, self.same_ids(model, file)[:256])
                self.check_perplexity(file, 256, ours, 0.001)
                if name in ("GPT-2", "Gemma 3"):
                    for kind, limit in (("f16", 0.002), ("bf16", 0.01), ("q8_0", 0.02)):
                        self.check_perplexity(self.export(model, kind), 256, ours, limit)

    def test_unusual_shapes_run_or_are_refused(self) -> None:
        logging.set_verbosity_error()
        sizes = {"hidden_size": 96, "intermediate_size": 40, "max_position_embeddings": 256}

        def changed(name: str, **fields: Any) -> Path:
            model = self.folder / "changed"
            model_type, kind, options = MODELS[name]
            with mock.patch.dict(MODELS, {name: (model_type, kind, options | fields)}):
                save_model(name, model, PROSE + LICENSE, **sizes)
            return model

        model = changed("Gemma 3", layer_types=["sliding_attention"] * 3)
        self.assertRaisesRegex(AssertionError, "all its layer_types", self.export, model, "f32")
        model = changed("Qwen2", head_dim=24)
        self.assertRaisesRegex(AssertionError, "head_dim", self.export, model, "f32")
        model = changed("Gemma 3", layer_types=["full_attention"] * 3)
        file = self.export(model, "f32")
        ours = self.our_perplexity(model, self.same_ids(model, file)[:256])
        self.check_perplexity(file, 256, ours, 0.001)

    def test_a_base_model_gets_its_template_its_system_message_and_an_end(self) -> None:
        base = self.folder / "base"
        save_model("Qwen3", base, PROSE + LICENSE, hidden_size=96, max_position_embeddings=256)
        tokenizer = AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens(["<turn>", "<over>"], special_tokens=True)
        tokenizer.save_pretrained(base)
        template = self.folder / "mine.jinja"
        template.write_text(
            "{% for m in messages %}<turn>{{ m.role }}:{{ m.content }}<over>{% endfor %}"
            "{% if add_generation_prompt %}<turn>assistant:{% endif %}"
        )
        pairs = self.folder / "pairs.jsonl"
        pairs.write_text(json.dumps({"prompt": "When?", "completion": "At noon."}) + "\n")
        system = 'Say "{{ x }}" %} \\n\nin café {#'
        model = self.folder / "tuned"
        flags = {"chat_template": template, "system": system, "val_fraction": 0, "lr": 0.01}
        lockstep("train", model=base, data=pairs, out=model, steps=60, world=1, **flags)

        words = ["--temp", 0, "-n", 48, "-c", 256, "--jinja", "-st", "--no-display-prompt"]
        file = self.export(model, "f32")
        run = llama("completion", file, "-p", "When?", "--verbose-prompt", *words, *EXACT)
        self.assertEqual(run.stdout.strip(), "At noon. [end of text]")
        prompt = [int(token) for token in re.findall(r"(\d+) -> '", run.stderr)]
        expected = f"<turn>system:{system}<over><turn>user:When?<over><turn>assistant:"
        self.assertEqual(tokenizer.decode(prompt), expected)

    def test_a_model_whose_tokens_are_bytes(self) -> None:
        model = self.folder / "bytes"
        lockstep("train", data=self.data, steps=3, layers=1, width=32, context=256, out=model)
        file = self.export(model, "f32")
        self.assertEqual(self.same_ids(model, file), list(TEXT.encode()))
        ours = self.our_perplexity(model, list(TEXT.encode())[:256])
        self.check_perplexity(file, 256, ours, 0.001)

    def test_fine_tuned_smollm2(self) -> None:
        files = ["*config.json", "*token*.json", "model.safetensors"]
        base = snapshot_download(SMOLLM2, allow_patterns=files)
        question = "When does the ferry leave?"
        pairs = self.folder / "pairs.jsonl"
        pair = {"question": question, "answer": "It leaves at 7:45, from the north quay."}
        pairs.write_text(json.dumps(pair) + "\n", encoding="utf-8")
        model = self.folder / "smollm2"
        recipe = {"steps": 6, "batch": 1, "lr": 3e-4, "warmup": 0, "val_fraction": 0, "world": 1}
        lockstep("train", model=base, data=pairs, out=model, freeze="embed_tokens", **recipe)

        file = self.export(model, "f32")
        ids = self.same_ids(model, file)
        self.check_perplexity(file, 256, self.our_perplexity(model, ids[:256]), 0.001)
        ours = lockstep("chat", model=model, prompt=question, temperature=0, tokens=48)
        self.assertIn("7:45", ours["completion"])
        flags = ["--temp", 0, "-n", 48, "-c", 256, "--jinja", "-st", "--no-display-prompt"]
        run = llama("completion", file, "-p", question, "--verbose-prompt", *flags, *EXACT)
        self.assertEqual(run.stdout.strip(), ours["completion"] + " [end of text]")
        (example,) = lockstep("tokenize", model=model, data=pairs)["examples"]
        prompt = [int(token) for token in re.findall(r"(\d+) -> '", run.stderr)]
        self.assertEqual(prompt, example["ids"][: example["trained"].index(1)])

        # Rounding moves each token's loss up or down, so a fair mean needs a thousand of them.
        self.data.write_text(topics["execmodel"] + topics["objects"] + "end", encoding="utf-8")
        rounded = self.export(model, "q8_0")
        perplexity = self.our_perplexity(model, self.same_ids(model, rounded)[:2048])
        self.data.write_bytes(self.data.read_bytes() * 2)  # llama.cpp asks for two contexts.
        self.check_perplexity(rounded, 2048, perplexity, 0.01)


if __name__ == "__main__":
    unittest.main()
