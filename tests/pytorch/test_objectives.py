"""Compares DPO, distillation and GRPO with plain PyTorch, and with TRL's own trainers.

The environment variable LOCKSTEP names the program. The models are small and random.
"""

import json
import os
import random
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import datasets
import torch
import trl
from families import MODELS, save_model, save_tokenizer, sentencepiece, shaken_model
from peft import LoraConfig, get_peft_model
from precision import in_float64, redraw_adapters
from test_models import CONTEXT, TEXT, cut, lockstep
from test_tokenizers import PROSE
from tokenizers import pre_tokenizers
from tokenizers.models import BPE
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PrinterCallback, logging

BATCH = 4
STEPS = 10
BETA = 0.3
# Nothing follows the end token. TRL would count it as part of the answer.
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{{ '</s>' if m.role == 'assistant' else '<s>' }}"
    "{% endfor %}"
)
RECIPE = {"batch": BATCH, "val_fraction": 0, "schedule": "constant", "warmup": 0, "matmul": "fp32"}
ADAMW = {"steps": STEPS, "weight_decay": 0, "micro_batch": 3, "world": 2, "zero": 3}
SGD = {"steps": 1, "optimizer": "sgd", "momentum": 0, "clip": 0, "lr": 1}
SGD_IN_TRL = {"max_steps": 1, "optim": "sgd", "max_grad_norm": 0, "learning_rate": 1}
IN_TRL = {
    "lr_scheduler_type": "constant",
    "logging_steps": 1,
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "report_to": "none",
    "save_strategy": "no",
    "disable_tqdm": True,
}
PRODUCTS = [{"matmul": matmul} for matmul in ("fp32", "int16", "int8")]
PRODUCTS += [{"lora": 4, "base_type": base} for base in ("bf16", "q8", "q4")]


def turn(role, content):
    return [{"role": role, "content": content}]


def preferences(count):
    """The chosen answers have words of their own, so there is something to learn."""
    draw = random.Random(0)
    words = PROSE.split()

    def text(choices):
        return "".join(f" {word}" for word in draw.choices(choices, k=draw.randrange(1, 5)))

    return [
        {
            "prompt": turn("user", draw.choice(words) + text(words)),
            "chosen": turn("assistant", text(words[:4])),
            "rejected": turn("assistant", text(words[4:12])),
        }
        for _ in range(count)
    ]


def prompt_ids(tokenizer, prompt):
    return tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)


def example(tokenizer, prompt, answer):
    """The ids, and the index of the first that counts."""
    start = prompt_ids(tokenizer, prompt)
    ids = tokenizer.apply_chat_template(prompt + answer, return_dict=False)
    assert ids[: len(start)] == start
    return torch.tensor(ids), len(start)


def logits_of(model, examples):
    """For each example, [tokens that count, vocabulary]."""
    inputs = torch.nn.utils.rnn.pad_sequence([ids[:-1] for ids, _ in examples], batch_first=True)
    with in_float64(model):
        rows = model(inputs).logits
    return [row[first - 1 : len(ids) - 1] for row, (ids, first) in zip(rows, examples, strict=True)]


def log_probs_of(model, examples):
    rows = zip(logits_of(model, examples), examples, strict=True)
    loss = torch.nn.functional.cross_entropy
    return torch.stack([-loss(row, ids[first:], reduction="sum") for row, (ids, first) in rows])


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager").double()


def weights_of(model):
    return {name: weight.detach() for name, weight in model.named_parameters()}


def save_model_of_letters(folder):
    """Each token is one letter, so a text has only one list of ids. An answer soon ends."""
    tokens = ["<unk>", "<s>", "</s>", *"▁ab"]
    tokenizer = sentencepiece(None, pre_tokenizers.Metaspace("▁", "never", split=False))
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer.model = BPE(ids, [], unk_token="<unk>")
    tokenizer.add_special_tokens(tokens[:3])
    sizes = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2}
    config = LlamaConfig(vocab_size=len(tokens), num_attention_heads=4, **sizes)
    torch.manual_seed(0)
    shaken_model(AutoModelForCausalLM, config).save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)


class Objectives(unittest.TestCase):
    def setUp(self):
        logging.disable_progress_bar()
        datasets.disable_progress_bars()
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.out = self.folder / "out"
        # TRL would report its use to the Hub, and warn that `rollout_func` is experimental.
        self.enterContext(mock.patch("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True))
        self.enterContext(mock.patch.dict(os.environ, TRL_EXPERIMENTAL_SILENCE="1"))

    def save(self, family, **sizes):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        save_model(family, folder, TEXT, **sizes)
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        return folder

    def write(self, records):
        data = self.folder / "data.jsonl"
        data.write_text("".join(json.dumps(record) + "\n" for record in records))
        return data

    def train(self, **flags):
        """Returns the log."""
        shutil.rmtree(self.out, ignore_errors=True)
        lockstep("train", "--no-shuffle", out=self.out, **RECIPE | flags)
        return [json.loads(line) for line in (self.out / "log.jsonl").read_text().splitlines()]

    def check_steps(self, name, log, model, figures_of, lr):
        """`figures_of(samples)` gives the loss and other fields of the log, for a slice of data."""
        optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0)
        batches = [slice(step * BATCH, (step + 1) * BATCH) for step in range(STEPS)]
        untrained = figures_of(batches[-1])["loss"].item()
        gaps = []
        for batch, line in zip(batches, log, strict=True):
            optimizer.zero_grad()
            figures = figures_of(batch)
            figures["loss"].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            gaps.append({key: abs(line[key] - value.item()) for key, value in figures.items()})
        worst = {key: max(gap[key] for gap in gaps) for key in gaps[0]}
        print(f"{name}: within", ", ".join(f"{gap:.1e} in {key}" for key, gap in worst.items()))
        self.assertTrue(all(value < 1e-4 for gap in gaps for value in gap.values()), gaps)
        self.assertLess(log[-1]["loss"], untrained - 0.1)

    def check_gradient(self, name, line, base, trainer):
        """After one step of SGD at a learning rate of 1, a weight has moved by its gradient."""
        trainer.remove_callback(PrinterCallback)
        loss = trainer.train().training_loss
        before, ours, theirs = map(weights_of, (load(base), load(self.out), trainer.model))
        gaps = {
            key: ((ours[key] - weight).norm() / (before[key] - weight).norm()).item()
            for key, weight in theirs.items()
        }
        print(
            f"{name}: the loss is within {abs(line['loss'] - loss):.1e} of TRL's, and each "
            f"tensor's gradient within {max(gaps.values()):.1e} of its norm"
        )
        self.assertAlmostEqual(line["loss"], loss, delta=1e-5)
        self.assertTrue(all(gap < 1e-4 for gap in gaps.values()), gaps)

    def compare_dpo(self, name, base, start, model, lr):
        tokenizer = AutoTokenizer.from_pretrained(base)
        pairs = preferences(BATCH * STEPS)
        log = self.train(model=start, data=self.write(pairs), beta=BETA, lr=lr, **ADAMW)
        reference = load(base).requires_grad_(False)

        def rewards(some, side):
            examples = [example(tokenizer, pair["prompt"], pair[side]) for pair in some]
            return BETA * (log_probs_of(model, examples) - log_probs_of(reference, examples))

        def figures_of(samples):
            chosen, rejected = (rewards(pairs[samples], side) for side in ("chosen", "rejected"))
            return {
                "loss": -torch.nn.functional.logsigmoid(chosen - rejected).mean(),
                "accuracy": (chosen > rejected).double().mean(),
                "chosen_reward": chosen.mean(),
                "rejected_reward": rejected.mean(),
            }

        self.check_steps(name, log, model, figures_of, lr)

    def test_ten_steps_of_dpo(self):
        base = self.save("Llama 3")
        self.compare_dpo("DPO", base, base, load(base), lr=3e-4)

    def test_ten_steps_of_dpo_with_adapters(self):
        base = self.save("Qwen3")
        model = get_peft_model(load(base), LoraConfig(r=4, target_modules="all-linear"))
        torch.manual_seed(0)
        redraw_adapters(model)
        model.float().save_pretrained(self.folder / "first")
        self.compare_dpo("DPO with LoRA", base, self.folder / "first", model.double(), lr=2e-3)

    def compare_distillation(self, name, base, teacher_folder, chats):
        tokenizer = AutoTokenizer.from_pretrained(base)
        if chats:
            turns = [(pair["prompt"], pair["chosen"]) for pair in preferences(BATCH * STEPS)]
            examples = [example(tokenizer, prompt, answer) for prompt, answer in turns]
            data = {"data": self.write({"messages": prompt + answer} for prompt, answer in turns)}
        else:
            examples = [(window, 1) for window in cut(tokenizer.encode(TEXT))]
            data = {"data": self.folder / "data.txt", "context": CONTEXT}
            data["data"].write_bytes(TEXT.encode())
        lr = 3e-3
        log = self.train(model=base, teacher=teacher_folder, lr=lr, **data, **ADAMW)
        student, teacher = load(base), load(teacher_folder).requires_grad_(False)

        def figures_of(samples):
            some = examples[samples]
            log_q = torch.cat(logits_of(student, some)).log_softmax(1)
            log_p = torch.cat(logits_of(teacher, some))[:, : log_q.size(1)].log_softmax(1)
            targets = torch.cat([ids[first:] for ids, first in some])
            return {
                "loss": (log_p.exp() * (log_p - log_q[:, : log_p.size(1)])).sum(1).mean(),
                "cross_entropy": torch.nn.functional.nll_loss(log_q, targets),
                "agreement": (log_p.argmax(1) == log_q.argmax(1)).double().mean(),
            }

        self.check_steps(f"Distillation, {name}", log, student, figures_of, lr)

    def test_ten_steps_of_distillation(self):
        for name, family, chats, student, teacher in (
            ("text", "Qwen3", False, {}, {}),
            ("conversations", "Llama 3", True, {}, {}),
            ("soft-capped logits", "Gemma 4", True, {}, {}),
            ("a teacher with more padding", "Qwen3", False, {}, {"vocab_size": 500}),
            ("a student with more padding", "Qwen3", True, {"vocab_size": 500}, {}),
        ):
            with self.subTest(name):
                larger = self.save(family, hidden_size=84, num_hidden_layers=4, **teacher)
                self.compare_distillation(name, self.save(family, **student), larger, chats)

    def dpo_trainer(self, model, reference, pairs):
        records = datasets.Dataset.from_list(pairs)
        batches = {"per_device_train_batch_size": BATCH, "per_device_eval_batch_size": BATCH}
        return trl.DPOTrainer(
            model=load(model),
            ref_model=load(reference),
            args=trl.DPOConfig(self.folder / "trl", beta=BETA, **batches, **SGD_IN_TRL, **IN_TRL),
            train_dataset=records,
            eval_dataset=records,
            processing_class=AutoTokenizer.from_pretrained(model),
        )

    def test_dpo_has_the_gradient_of_trl(self):
        base, pairs = self.save("Llama 3"), preferences(BATCH)
        (line,) = self.train(model=base, data=self.write(pairs), beta=BETA, **SGD)
        self.check_gradient("DPO", line, base, self.dpo_trainer(base, base, pairs))

    def test_eval_against_a_reference_is_as_in_trl(self):
        model, reference = self.save("Llama 3"), self.save("Llama 3", hidden_size=84)
        pairs = preferences(5 * BATCH)
        ours = lockstep("eval", model=model, reference=reference, data=self.write(pairs), beta=BETA)
        trainer = self.dpo_trainer(model, reference, pairs)
        trainer.remove_callback(PrinterCallback)
        trainer.evaluate()
        theirs = trainer.state.log_history[-1]
        print(f"DPO: eval's loss is within {abs(ours['loss'] - theirs['eval_loss']):.1e} of TRL's")
        self.assertAlmostEqual(ours["loss"], theirs["eval_loss"], delta=1e-5)
        self.assertAlmostEqual(ours["accuracy"], theirs["eval_rewards/accuracies"], delta=1e-6)
        self.assertTrue(0 < ours["accuracy"] < 1)

    def test_grpo_has_the_gradient_of_trl(self):
        generations, limit = 4, 7
        base, sampled = self.folder / "base", self.folder / "sampled.jsonl"
        save_model_of_letters(base)
        tokenizer = AutoTokenizer.from_pretrained(base, pad_token="</s>")
        records = [{"prompt": turn("user", text)} for text in ("abb", "b", "ba bab", "aa")]
        rewards = [1, 0, 0, 0] + [0.5] * generations + [-2, 0.25, 3, 1] + [0, 0.002, 0.001, 0.001]
        # The second group has no advantage, and the last feels the 1e-4 added to a deviation.
        command = f"cat > {shlex.quote(str(sampled))}; printf '%s\\n' {' '.join(map(str, rewards))}"
        sampling = {"reward_command": command, "generations": generations, "tokens": limit}
        (line,) = self.train(model=base, data=self.write(records), **sampling, **SGD)

        texts = [json.loads(text)["prediction"] for text in sampled.read_text().splitlines()]
        answers = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
        answers = [(ids + [tokenizer.eos_token_id])[:limit] for ids in answers]
        self.assertEqual(line["answer_tokens"], sum(map(len, answers)) / len(answers))
        learned = answers[:generations] + answers[2 * generations :]
        self.assertGreater(len(set(map(len, learned))), 2)
        self.assertTrue(any(ids[-1] != tokenizer.eos_token_id for ids in learned))

        def rollout(prompts, _trainer):
            self.assertEqual(prompts[::generations], [record["prompt"] for record in records])
            ids = [prompt_ids(tokenizer, prompt) for prompt in prompts]
            return {"prompt_ids": ids, "completion_ids": answers, "logprobs": None}

        trainer = trl.GRPOTrainer(
            model=load(base),
            reward_funcs=lambda **_: rewards,
            rollout_func=rollout,
            args=trl.GRPOConfig(
                self.folder / "trl",
                beta=0,
                num_generations=generations,
                max_completion_length=limit,
                per_device_train_batch_size=len(answers),
                shuffle_dataset=False,
                **SGD_IN_TRL,
                **IN_TRL,
            ),
            train_dataset=datasets.Dataset.from_list(records),
            processing_class=tokenizer,
        )
        self.check_gradient("GRPO", line, base, trainer)

    def test_grpo_trains_on_the_probabilities_that_it_sampled_from(self):
        """Rows end in part of a block of 64 codes. The MLP's exceed an integer GEMM's chunk."""
        data = self.write({"prompt": turn("user", PROSE[:length])} for length in (3, 20, 45, 130))
        recipe = {"data": data, "batch": 2, "steps": 2, "lr": 1e-3, "generations": 3, "tokens": 12}
        recipe |= {"reward_command": "awk '{ print NR % 3 }'", "threads": 1}
        for name in MODELS:
            base = self.save(name, hidden_size=72, intermediate_size=400)
            norms = set()
            for products in PRODUCTS:
                with self.subTest(name, **products):
                    log = self.train(model=base, **recipe, **products)
                    self.assertEqual([line["log_prob_gap"] for line in log], [0, 0])
                    self.assertNotIn(log[0]["grad_norm"], norms, "the flags changed no product")
                    norms.add(log[0]["grad_norm"])


if __name__ == "__main__":
    unittest.main()
