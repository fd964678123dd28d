"""Adapters on experts, and text models that are wrapped beside a vision model."""

import json
import tempfile
import unittest
from pathlib import Path

import torch
from families import config_of, save_model, save_tokenizer, shaken_model
from peft import LoraConfig, PeftModel, get_peft_model
from precision import redraw_adapters
from safetensors.torch import load_file, save_file
from test_models import BATCH, CONTEXT, STEPS, TEXT, cut, fine_tune, lockstep, loss_of
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

VISION = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2}
WRAPPERS = {
    "gemma3": ("Gemma 3", VISION | {"image_size": 8, "patch_size": 2}),
    "mistral3": ("Mistral", VISION | {"model_type": "pixtral", "image_size": 8, "patch_size": 2}),
    "gemma4": ("Gemma 4", VISION | {"num_key_value_heads": 2, "position_embedding_size": 4}),
    "qwen3_5": ("Qwen3.5", {"hidden_size": 16, "intermediate_size": 8, "depth": 1, "num_heads": 2}),
}
RECIPE = {"matmul": "fp32", "context": CONTEXT, "batch": BATCH, "steps": STEPS, "lr": 0.003}
RECIPE |= {"schedule": "constant", "weight_decay": 0.1, "val_fraction": 0, "world": 2, "zero": 3}


def load(kind, folder):
    model, report = kind.from_pretrained(
        folder, output_loading_info=True, experts_implementation="eager", dtype=torch.float32
    )
    assert not any(report.values()), report
    return model.eval()


class PublishedForms(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.data = self.folder / "data.txt"
        self.data.write_bytes(TEXT.encode())

    def train(self, model, out, *switches, **flags):
        flags = RECIPE | flags | {"model": model, "data": self.data, "out": out}
        lockstep("train", "--no-shuffle", *switches, **flags)
        return [json.loads(line)["loss"] for line in (out / "log.jsonl").read_text().splitlines()]

    def check_loss(self, folder, model, ids):
        """Ours for that folder is the model's."""
        short = self.folder / "short.txt"
        short.write_bytes(TEXT[:700].encode())
        with torch.no_grad():
            expected = loss_of(model, cut(ids(TEXT[:700]))).item()
        loss = lockstep("eval", model=folder, data=short, context=CONTEXT)["loss"]
        self.assertAlmostEqual(loss, expected, delta=1e-4)

    def test_adapters_on_experts_train_as_in_peft_and_go_both_ways(self):
        for name in ("Granite MoE", "Qwen3-MoE", "Gemma 4 with experts"):
            with self.subTest(name):
                base, first, run, own, merged = (self.folder / name / part for part in "abcde")
                tokenizer = save_model(name, base, TEXT)

                def ids(text, tokenizer=tokenizer):
                    return tokenizer.encode(text).ids

                stacks = ["experts.gate_up_proj", "experts.down_proj"]
                lora = LoraConfig(r=3, target_modules=["q_proj"], target_parameters=stacks)
                model = get_peft_model(load(AutoModelForCausalLM, base), lora).eval()
                redraw_adapters(model)
                model.save_pretrained(first)
                expected = fine_tune(model, cut(ids(TEXT)), RECIPE["lr"])
                torch.testing.assert_close(self.train(first, run), expected, atol=1e-4, rtol=0)

                self.train(base, own, lora=2, lora_targets="v_proj,experts", lr=0.03)
                for folder in (run, own):
                    model = PeftModel.from_pretrained(load(AutoModelForCausalLM, base), folder)
                    self.check_loss(folder, model.eval(), ids)
                lockstep("export", model=own, out=merged)
                self.check_loss(own, load(AutoModelForCausalLM, merged), ids)

    def save_wrapped(self, wrapper, folder):
        name, vision = WRAPPERS[wrapper]
        text, tokenizer = config_of(name, TEXT)
        tied = {"tie_word_embeddings": text.tie_word_embeddings}
        config = AutoConfig.for_model(
            wrapper, text_config=text.to_dict(), vision_config=vision, **tied
        )
        torch.manual_seed(0)
        model = shaken_model(AutoModelForImageTextToText, config)
        model.to(torch.bfloat16).save_pretrained(folder)
        save_tokenizer(tokenizer, folder)
        unused = {
            "qwen3_5": "mtp.fc.weight",
            "gemma4": "model.language_model.layers.3.self_attn.k_proj.weight",
        }
        if wrapper in unused:
            tensors = load_file(folder / "model.safetensors") | {unused[wrapper]: torch.rand(3, 5)}
            save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return lambda words: tokenizer.encode(words).ids

    def test_a_wrapped_text_model_trains_and_is_saved_in_its_wrapper(self):
        for wrapper in WRAPPERS:
            with self.subTest(wrapper):
                base, run, lora, merged = (self.folder / wrapper / part for part in "abcd")
                ids = self.save_wrapped(wrapper, base)
                self.check_loss(base, load(AutoModelForImageTextToText, base), ids)

                self.train(base, run, stop_after=3)
                self.train(base, run, "--overwrite", stop_after=5)
                self.train(base, run, "--resume")
                self.assertFalse((run / "carried.tensors").exists())
                self.train(base, lora, lora=2, lr=0.03)
                lockstep("export", model=lora, out=merged, type="bf16")
                adapted = PeftModel.from_pretrained(load(AutoModelForImageTextToText, base), lora)
                self.check_loss(lora, adapted.eval(), ids)
                self.assertFalse([n for n in adapted.state_dict() if "lora" in n and "vis" in n])
                before = load_file(base / "model.safetensors")
                for folder in (run, merged):
                    self.check_loss(folder, load(AutoModelForImageTextToText, folder), ids)
                    after = load_file(folder / "model.safetensors")
                    self.assertEqual(after.keys(), before.keys())
                    others = [n for n in before if "language_model" not in n and "lm_head" not in n]
                    self.assertTrue(others and all(after[n].equal(before[n]) for n in others))
