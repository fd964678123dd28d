"""Compares the lockstep program's classifiers with those of transformers and PEFT.

The environment variable LOCKSTEP names the program.
"""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from peft import AutoPeftModelForSequenceClassification
from precision import in_float64, random_model
from safetensors.torch import load_file, save_file
from test_models import lockstep
from transformers import (
    AutoModelForPreTraining,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertConfig,
    DistilBertConfig,
    GPT2Config,
    LlamaConfig,
)

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LABELS = ["card", "cash", "transfer"]
OPENINGS = ["Where is my", "I lost the", "Why, oh why, can't I see Zoë's", "Cancel that"]
RECORDS = [
    {
        "text": f"{OPENINGS[row % 4]} {LABELS[row % 3]}{' now' * (row % 5)}?",
        "label": LABELS[row % 3],
    }
    for row in range(40)
]
BATCH = 4
STEPS = 10
SMALL: dict[str, Any] = {"vocab_size": 30522, "initializer_range": 0.2}
SIZES: dict[str, Any] = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIGS = [
    BertConfig(**SMALL, **SIZES, intermediate_size=40, hidden_act="gelu_new", layer_norm_eps=1e-3),
    DistilBertConfig(**SMALL, dim=24, n_layers=2, n_heads=2, hidden_dim=40),
    LlamaConfig(**SMALL, **SIZES, intermediate_size=40, pad_token_id=0),
    GPT2Config(**SMALL, n_embd=24, n_layer=2, n_head=2, pad_token_id=0),
]


class Classifiers(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.data = self.folder / "texts.jsonl"
        self.data.write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
        self.encoder = snapshot_download(ENCODER, allow_patterns=["*.json", "model.safetensors"])
        self.tokenizer = AutoTokenizer.from_pretrained(self.encoder)

    def logits(self, model: Any, records: list[dict[str, str]]) -> Any:
        rows = [self.tokenizer.encode(record["text"]) for record in records]
        if "bert" not in model.config.model_type:
            rows = [ids[:-1] for ids in rows]  # A decoder's text has no [SEP].
        with in_float64(model):
            return model(**self.tokenizer.pad({"input_ids": rows}, return_tensors="pt")).logits

    def train(self, model: Path | str, name: str, **flags: object) -> Path:
        out = self.folder / name
        switches = ["--no-shuffle", "--label-column=label", "--val-fraction=0", "--matmul=fp32"]
        switches += ["--schedule=constant", "--weight-decay=0", "--dropout=0", f"--batch={BATCH}"]
        lockstep("train", *switches, model=model, data=self.data, out=out, **flags)
        return out

    def compare_steps(self, start: Path, lr: float) -> None:
        out = self.train(start, f"{start.name}-trained", steps=STEPS, lr=lr)
        ours = [json.loads(line)["loss"] for line in (out / "log.jsonl").read_text().splitlines()]
        model = AutoModelForSequenceClassification.from_pretrained(start).double().eval()
        optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0)
        for step in range(STEPS):
            batch = RECORDS[step * BATCH : (step + 1) * BATCH]
            targets = torch.tensor([LABELS.index(record["label"]) for record in batch])
            loss = torch.nn.functional.cross_entropy(self.logits(model, batch), targets)
            self.assertAlmostEqual(ours[step], loss.item(), delta=1e-4)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        self.compare_labels(out, AutoModelForSequenceClassification.from_pretrained(out))

    def compare_labels(self, folder: Path, model: Any) -> None:
        command = [os.environ["LOCKSTEP"], "predict", f"--model={folder}", f"--data={self.data}"]
        ours = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
        with torch.no_grad():
            theirs = self.logits(model.eval(), RECORDS).softmax(-1)
        for line, row in zip(ours, theirs, strict=True):
            self.assertEqual(line["prediction"], model.config.id2label[row.argmax().item()])
            self.assertAlmostEqual(line["probability"], row.max().item(), delta=1e-4)

    def saved(self, model: Any, name: str) -> Path:
        model.save_pretrained(self.folder / name)
        self.tokenizer.save_pretrained(self.folder / name)
        return self.folder / name

    def test_each_family_trains_as_in_transformers(self) -> None:
        for config in CONFIGS:
            with self.subTest(config.model_type):
                config.id2label = dict(enumerate(LABELS))
                model = random_model(AutoModelForSequenceClassification, config)
                self.compare_steps(self.saved(model, config.model_type), lr=1e-3)

    def test_a_published_encoder_trains_as_in_transformers(self) -> None:
        self.compare_steps(self.train(self.encoder, "published", steps=1, lr=0), lr=1e-4)

    def test_peft_loads_adapters_and_the_head_that_a_pretrained_model_lacks(self) -> None:
        for config in CONFIGS[:2] + CONFIGS[3:]:
            with self.subTest(config.model_type):
                base = self.saved(random_model(AutoModelForPreTraining, config), config.model_type)
                weights = load_file(base / "model.safetensors")
                older = {
                    name.replace("Norm.weight", "Norm.gamma").replace(
                        "Norm.bias", "Norm.beta"
                    ): each
                    for name, each in weights.items()
                }
                save_file(older, base / "model.safetensors", {"format": "pt"})
                out = self.train(base, f"{base.name}-adapter", steps=3, lr=1e-2, lora=2)
                saved = json.loads((out / "adapter_config.json").read_text())
                names = saved["auto_mapping"]["lockstep"]["id2label"]
                id2label = {int(number): name for number, name in names.items()}
                load = AutoPeftModelForSequenceClassification.from_pretrained
                self.compare_labels(out, load(out, id2label=id2label))


if __name__ == "__main__":
    unittest.main()
