"""Compares fine-tuning on conversations with transformers: ids, masks, losses and answers.

The environment variable LOCKSTEP names the program. The models are small and random, with the
tokenizer and the template of a published chat model, which are fetched by name.
"""

import json
import random
import tempfile
import unittest
from pathlib import Path

import torch
from families import MODELS, save_model
from peft import AutoPeftModelForCausalLM
from precision import in_float64, random_model
from test_models import lockstep
from test_tokenizers import PROSE
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, LlamaConfig

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 4
STEPS = 10
RECIPE = {"epochs": 1, "val_fraction": 0, "schedule": "constant", "weight_decay": 0, "dropout": 0}
WORDS = ["otter", "café", "🙂", "yes", "no,", "日本", "\n", "{{ x }}", "it's", "pond."]


def conversation(draw):
    def text():
        return " ".join(draw.choices(WORDS, k=draw.randrange(1, 9))).strip() or "yes"

    opening = [{"role": "system", "content": text()}] if draw.random() < 0.7 else []
    roles = ["user", "assistant"] * draw.randrange(1, 4)
    return opening + [{"role": role, "content": text()} for role in roles]


def labelled(tokenizer, messages):
    """The ids, and a mask made without them: this template's turns do not change one another."""

    def ids(count, prompt=False):
        return tokenizer.apply_chat_template(
            messages[:count], add_generation_prompt=prompt, return_dict=False
        )

    whole = ids(len(messages))
    mask = [0] * len(whole)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant":
            begin, end = len(ids(turn, prompt=True)), len(ids(turn + 1)) - 1  # Not the line feed.
            mask[begin:end] = [1] * (end - begin)
    return {"ids": whole, "trained": mask}


def padded_loss(model, examples):
    def padded(rows, value):
        tensors = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value)

    ids = padded([example["ids"] for example in examples], 0)
    trained = padded([example["trained"] for example in examples], 0)
    with in_float64(model):
        return model(ids, labels=ids.masked_fill(trained == 0, -100)).loss


class Conversations(unittest.TestCase):
    def compare(self, config):
        tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
        torch.manual_seed(0)
        model = random_model(AutoModelForCausalLM, config).eval()
        draw = random.Random(0)
        conversations = [conversation(draw) for _ in range(BATCH * STEPS)]
        examples = [labelled(tokenizer, messages) for messages in conversations]
        with tempfile.TemporaryDirectory() as scratch:
            folder, data, out = (Path(scratch, name) for name in ("model", "a.jsonl", "out"))
            model.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            data.write_text("".join(json.dumps({"messages": m}) + "\n" for m in conversations))
            self.assertEqual(lockstep("tokenize", model=folder, data=data)["examples"], examples)

            few = Path(scratch, "few.json")
            few.write_text(json.dumps([{"messages": m} for m in conversations[:5]]))
            measured = lockstep("eval", model=folder, data=few, batch=2)
            self.assertEqual(measured["tokens"], sum(sum(e["trained"]) for e in examples[:5]))
            with torch.no_grad():
                expected = padded_loss(model, examples[:5]).item()
            self.assertAlmostEqual(measured["loss"], expected, delta=1e-4)

            question = conversations[0][-2]
            prompt = tokenizer.apply_chat_template(
                [question], add_generation_prompt=True, return_tensors="pt", return_dict=True
            )
            with in_float64(model):
                greedy = model.generate(**prompt, max_new_tokens=8, do_sample=False)
            answer = lockstep("chat", model=folder, prompt=question["content"], tokens=8)
            self.assertEqual(answer["ids"], greedy[0, -8:].tolist())

            layout = {"batch": BATCH, "micro_batch": 3, "world": 2, "zero": 3}
            files = {"model": folder, "data": data, "out": out}
            lockstep("train", "--no-shuffle", lr=0.01, matmul="fp32", **RECIPE, **layout, **files)
            log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
        self.check_losses(config.model_type, model, examples, log, 0.01)

    def check_losses(self, name, model, examples, log, lr):
        model.double()
        optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0)
        gaps = []
        for step, line in zip(range(STEPS), log, strict=True):
            optimizer.zero_grad()
            loss = padded_loss(model, examples[step * BATCH : (step + 1) * BATCH])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            gaps.append(abs(line["loss"] - loss.item()))
        print(f"{name}: the losses differ by at most {max(gaps):.1e}")
        self.assertLess(max(gaps), 1e-4)

    def test_shared_prefixes_in_each_family(self):
        draw = random.Random(1)
        systems = [PROSE[:90], PROSE[:50] + " Be brief."]
        conversations = [
            [
                {"role": "system", "content": draw.choice(systems)},
                {"role": "user", "content": draw.choice([PROSE[100:130], PROSE[100:150], "Why?"])},
                {"role": "assistant", "content": " ".join(draw.choices(PROSE.split(), k=3))},
            ]
            for _ in range(BATCH * STEPS)
        ]
        for name in (name for name in MODELS if "balancing" not in name):
            with self.subTest(name), tempfile.TemporaryDirectory() as scratch:
                base, data, out = (Path(scratch, part) for part in ("base", "a.jsonl", "out"))
                save_model(name, base, PROSE, max_position_embeddings=256)
                template = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
                prompt = "{% if add_generation_prompt %}assistant:{% endif %}"
                (base / "chat_template.jinja").write_text(template + prompt)
                data.write_text("".join(json.dumps({"messages": m}) + "\n" for m in conversations))
                examples = lockstep("tokenize", model=base, data=data)["examples"]
                recipe = {**RECIPE, "lr": 0.001, "batch": BATCH, "matmul": "fp32"}
                lockstep("train", "--no-shuffle", model=base, data=data, out=out, **recipe)
                log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
                unshared = sum(len(example["ids"]) - 1 for example in examples)
                self.assertLess(sum(line["tokens"] for line in log), 0.75 * unshared)
                model = AutoModelForCausalLM.from_pretrained(base, experts_implementation="eager")
                self.check_losses(name, model.eval(), examples, log, recipe["lr"])

    def test_a_tuned_base_model_stops_in_transformers_and_peft(self):
        system = 'Say "{{ x }}" %} \\n\r\nin café'
        question = [{"role": "user", "content": "When?"}]
        for adapters in ({}, {"lora": 16}):
            with self.subTest(adapters), tempfile.TemporaryDirectory() as scratch:
                base, data, out = (Path(scratch, name) for name in ("base", "a.jsonl", "out"))
                save_model("Qwen3", base, PROSE)
                tokenizer = AutoTokenizer.from_pretrained(base)
                tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
                tokenizer.save_pretrained(base)
                data.write_text(json.dumps({"prompt": "When?", "completion": "At noon."}) + "\n")
                recipe = {"steps": 80, "lr": 0.01, "val_fraction": 0, "world": 1, **adapters}
                chat = {"chat_template": "chatml", "system": system}
                lockstep("train", model=base, data=data, out=out, **recipe, **chat)

                tokenizer = AutoTokenizer.from_pretrained(out)
                prompt = tokenizer.apply_chat_template(
                    question, add_generation_prompt=True, return_tensors="pt", return_dict=True
                )
                # PEFT takes its settings for generating from the base.
                loader = AutoPeftModelForCausalLM if adapters else AutoModelForCausalLM
                model = loader.from_pretrained(out)
                stop = {"eos_token_id": tokenizer.eos_token_id} if adapters else {}
                ids = model.generate(**prompt, max_new_tokens=30, do_sample=False, **stop)
                self.assertEqual(
                    tokenizer.decode(ids[0]),
                    f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\nWhen?<|im_end|>\n"
                    "<|im_start|>assistant\nAt noon.<|im_end|>",
                )

    def test_llama(self):
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        self.compare(LlamaConfig(vocab_size=49152, initializer_range=0.3, **sizes, **heads))

    def test_gpt2(self):
        sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 200}
        tokens = {"vocab_size": 49152, "bos_token_id": 1, "eos_token_id": 2}
        self.compare(GPT2Config(initializer_range=0.3, **sizes, **tokens))


if __name__ == "__main__":
    unittest.main()
