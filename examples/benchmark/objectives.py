#!/usr/bin/env python3
"""Times LoRA by DPO and by GRPO, in Lockstep and in TRL's DPOTrainer and GRPOTrainer.

Each file is JSON Lines. Records with `prompt`, `chosen` and `rejected` train by DPO, 8 pairs a
step. Records with `messages`, whose last is the right answer, train by GRPO: a step samples 8
answers to each of 8 prompts, at temperature 1. Both sides read the first records in order, train
adapters of rank 16 on every linear layer, and take turns in new processes.

The times are of the training loops, with sampling and DPO's reference, but without loading the
model. Each pair is read once, so TRL's precompute_ref_log_probs would only move that work.
Lockstep skips a group whose rewards are all equal, and TRL does not. --reward alternate leaves no
such group.

Build the target lockstep_program first. For TRL at its best, give a --python that preloads
tcmalloc, and try a few values of --trl-micro-batch. If the CPU has instructions for bf16, TRL is
also tried with autocast, and with its frozen weights in bf16.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from conversations import (
    BATCH,
    HEADER,
    MODEL,
    TRL_OPTIONS,
    adapters,
    compare,
    epoch_in_lockstep,
    time_trainer,
)
from step import Rival, Run
from workloads import BUILD, peer_types, summary_of

GENERATIONS = 8
LEARNING_RATE = 1e-5
CONTEXT = 2048

Record = dict[str, Any]


def records_in(data: Path) -> list[Record]:
    with data.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def messages(value: Any, role: str) -> Any:
    """TRL applies the chat template only to messages, and Lockstep to plain text too."""
    return [{"role": role, "content": value}] if isinstance(value, str) else value


def exact(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    pairs = zip(completions, answer, strict=True)
    return [float(given[0]["content"].strip() == right.strip()) for given, right in pairs]


def alternate(completions: list[Any], **_: Any) -> list[float]:
    return [float(index % 2 == 0) for index in range(len(completions))]


REWARD_FLAGS = {
    "exact": ["--reward", "exact"],
    "alternate": ["--reward-command", "awk '{ print NR % 2 }'"],
}


def run_in_trl(data: Path, args: argparse.Namespace) -> Run:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import datasets
    import torch
    import transformers
    import trl

    records = records_in(data)
    is_dpo = "chosen" in records[0]
    dtype = torch.bfloat16 if args.trl_only == "bf16 weights" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    parts = BATCH // args.trl_micro_batch
    with tempfile.TemporaryDirectory() as out:
        options = TRL_OPTIONS | {
            "output_dir": out,
            "num_train_epochs": 1,
            "gradient_accumulation_steps": parts,
            "learning_rate": LEARNING_RATE,
            "lr_scheduler_type": "constant",
            "logging_steps": 1,
            "bf16": args.trl_only != "float32",
        }
        if is_dpo:
            roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
            rows = [{key: messages(row[key], roles[key]) for key in roles} for row in records]
            config = trl.DPOConfig(
                per_device_train_batch_size=args.trl_micro_batch,
                train_sampling_strategy="sequential",
                max_length=CONTEXT,
                **options,
            )
            make = trl.DPOTrainer
        else:
            chats = [record["messages"] for record in records]
            rows = [{"prompt": chat[:-1], "answer": chat[-1]["content"]} for chat in chats]
            config = trl.GRPOConfig(
                per_device_train_batch_size=args.trl_micro_batch * GENERATIONS,
                num_generations=GENERATIONS,
                max_completion_length=args.tokens,
                shuffle_dataset=False,
                **options,
            )
            reward = exact if args.reward == "exact" else alternate
            make = partial(trl.GRPOTrainer, reward_funcs=reward)
        dataset = datasets.Dataset.from_list(rows)
        trainer = make(model=model, args=config, train_dataset=dataset, peft_config=adapters())
        run = time_trainer(trainer)
    steps = [line for line in trainer.state.log_history if "loss" in line]
    if is_dpo:
        pairs = trainer.train_dataset
        tokens = statistics.mean(map(len, [*pairs["chosen_ids"], *pairs["rejected_ids"]]))
        return {**run, "log": [{"loss": line["loss"], "answer_tokens": tokens} for line in steps]}
    log = [{**line, "answer_tokens": line["completions/mean_length"]} for line in steps]
    return {**run, "log": log}


def run_in_lockstep(data: Path, args: argparse.Namespace) -> Run:
    program = BUILD / "lockstep"
    flags = f"--no-shuffle --lr {LEARNING_RATE} --schedule constant --context {CONTEXT}".split()
    if "chosen" not in records_in(data)[0]:
        flags += ["--generations", str(GENERATIONS), "--tokens", str(args.tokens)]
        return epoch_in_lockstep(args.model, data, program, flags + REWARD_FLAGS[args.reward])
    run = epoch_in_lockstep(args.model, data, program, flags)
    tokenize: list[Any] = [program, "tokenize", "--model", args.model, "--data", data, "--json"]
    read = summary_of(tokenize)
    tokens = statistics.mean(sum(each["trained"]) for each in read["examples"] + read["rejected"])
    return {**run, "log": [{**line, "answer_tokens": tokens} for line in run["log"]]}


def rivals_on(data: Path, args: argparse.Namespace) -> dict[str, Rival]:
    in_trl = [args.python, "-B", __file__, str(data), "--model", args.model]
    in_trl += ["--tokens", str(args.tokens), "--reward", args.reward]
    in_trl += ["--trl-micro-batch", str(args.trl_micro_batch), "--trl-only"]
    types = [*peer_types(), "bf16 weights"] if "bf16" in peer_types() else list(peer_types())
    return {
        **{f"TRL, {name}": partial(summary_of, [*in_trl, name]) for name in types},
        "Lockstep": partial(run_in_lockstep, data, args),
    }


def print_work(results: dict[str, list[Run]], outcome: str) -> None:
    """Shows whether the work was equal. In DPO, TRL also counts the newline that ends a turn."""
    print(f"{'':20}{'steps':>9}{'tokens an answer':>18}{'mean ' + outcome:>13}")
    for name, runs in results.items():
        log = [line for run in runs for line in run["log"]]
        tokens = statistics.mean(line["answer_tokens"] for line in log)
        mean = statistics.mean(line[outcome] for line in log)
        print(f"  {name:18}{len(log) // len(runs):9}{tokens:18.1f}{mean:13.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--steps", type=int, default=10, help="or as many as a file has (10)")
    parser.add_argument("--tokens", type=int, default=32, help="the most in a sampled answer (32)")
    parser.add_argument("--reward", choices=REWARD_FLAGS, default="exact")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--python", default=sys.executable, help="has TRL and PEFT (this one)")
    parser.add_argument(
        "--trl-micro-batch",
        type=int,
        choices=[1, 2, 4, BATCH],
        default=BATCH,
        help="the pairs or prompts that TRL trains on at once. It samples for a whole step",
    )
    parser.add_argument(
        "--trl-only",
        choices=["float32", "bf16", "bf16 weights"],
        help="one epoch here, printed as JSON",
    )
    args = parser.parse_args()
    for name in ("steps", "tokens", "repeats"):
        if getattr(args, name) < 1:
            parser.error(f"--{name} is {getattr(args, name)}, but must be at least 1")
    if args.trl_only:
        print(json.dumps(run_in_trl(args.files[0], args)))
        return

    for file in args.files:
        records = records_in(file)
        steps = min(args.steps, len(records) // BATCH)
        if steps == 0:
            parser.error(f"{file} has {len(records)} records, but a step takes {BATCH}")
        is_dpo = "chosen" in records[0]
        print(f"{file}, by {'DPO' if is_dpo else 'GRPO'}\n{HEADER}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "first.jsonl")
            data.write_text("".join(json.dumps(row) + "\n" for row in records[: steps * BATCH]))
            results = compare(rivals_on(data, args), args.repeats)
        print_work(results, "loss" if is_dpo else "reward")


if __name__ == "__main__":
    main()
