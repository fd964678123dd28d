#!/usr/bin/env python3
"""Teach a chat model to route support tickets, and measure how well and how fast.

  write FOLDER          writes tickets.csv, of 100 tickets, and unseen.csv, of 20 others
  score FOLDER MODEL    asks `lockstep chat` each unseen ticket, and counts the right answers
  time FOLDER MODEL     times an epoch of tickets.csv in transformers, with padded batches

The tickets are generated from a few phrases. Only `time` needs PyTorch and transformers.
"""

import argparse
import csv
import itertools
import json
import random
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


def write(folder: Path) -> None:
    tickets = [
        (f"{opening} {problem}.{closing}", f"Route to: {team}")
        for team, problems in PROBLEMS.items()
        for opening, problem, closing in itertools.product(OPENINGS, problems, CLOSINGS)
    ]
    random.Random(0).shuffle(tickets)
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


def time_epoch(folder: Path, name: str, batch: int) -> None:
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
        seconds.append(round(time.perf_counter() - start, 2))
    print(json.dumps({"epoch_seconds": round(sum(seconds), 1), "step_seconds": seconds}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["write", "score", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", default="build/lockstep")
    parser.add_argument("--batch", type=int, default=8)
    args = parser.parse_args()
    if args.action == "write":
        write(args.folder)
    elif args.action == "score":
        score(args.folder, args.model, args.program)
    else:
        time_epoch(args.folder, args.model, args.batch)


if __name__ == "__main__":
    main()
