#!/usr/bin/env python3
"""Teach a chat model to route support tickets, and measure how well and how fast.

  write FOLDER          writes tickets.csv, of 100 tickets, and unseen.csv, of 20 others
  score FOLDER MODEL    asks `lockstep chat` each unseen ticket, and counts the right answers
  time FOLDER MODEL     times an epoch of tickets.csv here and in transformers, with padded batches
  load FOLDER MODEL     times the reading of up to a million tickets, and measures its memory

The tickets are generated from a few phrases. Only `time` needs PyTorch and transformers.
"""

import argparse
import csv
import itertools
import json
import os
import random
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

PROBLEMS = {
    "billing": ["I was charged twice", "my invoice is wrong", "I need a refund"],
    "shipping": ["my parcel never arrived", "the delivery is late", "the courier lost my box"],
    "account": ["I cannot log in", "I forgot my password", "my profile is locked"],
    "technical": ["the app keeps crashing", "the page shows an error", "the screen freezes"],
}
OPENINGS = ["Hello,", "Hi there,", "Good morning,", "Sorry to bother you, but", "Once again"]
CLOSINGS = [
    "",
    " Please help.",
    " Thanks.",
    " What should I do?",
    " I have been a customer for six years, and I wrote to you about this last Tuesday already.",
    " I tried to phone, but waited for half an hour and then gave up, so I hope that somebody"
    " reads this soon and can tell me what happens next.",
]


def generate() -> list[tuple[str, str]]:
    tickets = [
        (f"{opening} {problem}.{closing}", f"Route to: {team}")
        for team, problems in PROBLEMS.items()
        for opening, problem, closing in itertools.product(OPENINGS, problems, CLOSINGS)
    ]
    random.Random(0).shuffle(tickets)
    return tickets


def write(folder: Path) -> None:
    tickets = generate()
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("tickets.csv", tickets[:100]), ("unseen.csv", tickets[100:120])):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("question", "answer"), *rows])


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def score(folder: Path, model: str, program: str) -> None:
    rows = read(folder / "unseen.csv")
    typed = "".join(f"{row['question']}\n/new\n" for row in rows)
    output = subprocess.check_output([program, "chat", "--model", model], input=typed, text=True)
    answers = output.splitlines()
    right = sum(answer == row["answer"] for answer, row in zip(answers, rows, strict=True))
    print(json.dumps({"right": right, "of": len(rows)}))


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


def epoch_in_transformers(folder: Path, name: str, batch: int) -> float:
    """In seconds, as the median step times the steps, which leaves out the warming up."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    rows = read(folder / "tickets.csv")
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


def time_epoch(folder: Path, name: str, batch: int, program: str) -> None:
    theirs = epoch_in_transformers(folder, name, batch)
    flags = f"--epochs 1 --batch {batch} --val-fraction 0 --no-save --json".split()
    command = [program, "train", "--model", name, "--data", f"{folder}/tickets.csv", *flags]
    run = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    ours = run["steps"] * run["step_ms"] / 1000
    print(f"transformers {theirs:.1f} s, Lockstep {ours:.1f} s: {theirs / ours:.2f}x")


def load(folder: Path, name: str, program: str) -> None:
    """`plan` reads all of the data, and no weights."""
    path = folder / "many.jsonl"
    for count in (1_000, 100_000, 1_000_000):
        with path.open("w", encoding="utf-8") as file:
            for number, (question, answer) in zip(range(count), itertools.cycle(generate())):
                record = {"question": f"Ticket {number}: {question}", "answer": answer}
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
    path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["write", "score", "time", "load"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", default="build/lockstep")
    parser.add_argument("--batch", type=int, default=4)
    args = parser.parse_args()
    if args.action == "write":
        write(args.folder)
    elif args.action == "score":
        score(args.folder, args.model, args.program)
    elif args.action == "time":
        time_epoch(args.folder, args.model, args.batch, args.program)
    else:
        load(args.folder, args.model, args.program)


if __name__ == "__main__":
    main()
