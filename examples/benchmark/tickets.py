#!/usr/bin/env python3
"""Measure fine-tuning on examples/tickets.csv, whose support tickets are made up.

  time MODEL     times an epoch here and in transformers, with padded batches
  load MODEL     times the reading of up to a million tickets, and measures its memory

Only `time` needs PyTorch and transformers.
"""

import argparse
import csv
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

TICKETS = Path(__file__).resolve().parents[1] / "tickets.csv"


def read_tickets() -> list[dict[str, str]]:
    with TICKETS.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def padded_batch(tokenizer: Any, rows: list[dict[str, str]]) -> dict[str, Any]:
    """Pads to the batch's longest conversation, and labels each answer with its end token."""
    import torch

    prompts = [
        tokenizer.apply_chat_template(
            [{"role": "user", "content": row["question"]}],
            add_generation_prompt=True,
            return_dict=False,
        )
        for row in rows
    ]
    answers = [tokenizer.encode(row["answer"]) + [tokenizer.eos_token_id] for row in rows]
    longest = max(len(p) + len(a) for p, a in zip(prompts, answers, strict=True))
    ids, labels, mask = [], [], []
    for prompt, answer in zip(prompts, answers, strict=True):
        padding = longest - len(prompt) - len(answer)
        ids.append(prompt + answer + [0] * padding)
        labels.append([-100] * len(prompt) + answer + [-100] * padding)
        mask.append([1] * (longest - padding) + [0] * padding)
    fields = {"input_ids": ids, "labels": labels, "attention_mask": mask}
    return {name: torch.tensor(values) for name, values in fields.items()}


def epoch_in_transformers(name: str, batch: int) -> float:
    """In seconds, as the median step times the steps, which leaves out the warming up."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    rows = read_tickets()
    batches = [padded_batch(tokenizer, rows[i : i + batch]) for i in range(0, len(rows), batch)]
    seconds = []
    for inputs in batches:
        start = time.perf_counter()
        optimizer.zero_grad()
        model(**inputs, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * len(seconds)


def time_epoch(name: str, batch: int, program: str) -> None:
    theirs = epoch_in_transformers(name, batch)
    flags = f"--epochs 1 --batch {batch} --val-fraction 0 --no-save --json".split()
    command = [program, "train", "--model", name, "--data", str(TICKETS), *flags]
    run = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    ours = run["steps"] * run["step_ms"] / 1000
    print(f"transformers {theirs:.1f} s, Lockstep {ours:.1f} s: {theirs / ours:.2f}x")


def load(folder: Path, name: str, program: str) -> None:
    """`plan` reads all of the data, and no weights."""
    path = folder / "many.jsonl"
    for count in (1_000, 100_000, 1_000_000):
        with path.open("w", encoding="utf-8") as file:
            for number, row in zip(range(count), itertools.cycle(read_tickets())):
                record = row | {"question": f"Ticket {number}: {row['question']}"}
                print(json.dumps(record), file=file)
        command = [program, "plan", "--model", name, "--data", str(path), "--memory", "4GB"]
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        _, status, used = os.wait4(
            os.posix_spawn(program, command, os.environ, file_actions=quiet), 0
        )
        if status != 0:
            raise SystemExit(f"{' '.join(command)} failed")
        print(
            f"{count:9}{used.ru_utime + used.ru_stime:8.1f} CPU s{used.ru_maxrss / 1024:6.0f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["time", "load"])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", default="build/lockstep")
    parser.add_argument("--batch", type=int, default=4)
    args = parser.parse_args()
    if args.action == "time":
        time_epoch(args.model, args.batch, args.program)
    else:
        with tempfile.TemporaryDirectory() as folder:
            load(Path(folder), args.model, args.program)


if __name__ == "__main__":
    main()
