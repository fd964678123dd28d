#!/usr/bin/env python3
"""Times the fine-tuning of an encoder on labelled texts, in Lockstep and in transformers.

Both files are CSV, with the text in the first column and its label in the second, as Banking77's
are. Both sides train on all of the first file, 32 texts a step, and are scored on the second.
transformers pads each batch to its longest text, and uses the fused AdamW. The times are of the
training steps alone. Build the target lockstep_program first. For transformers at its best, give
a --python that preloads tcmalloc.
"""

import argparse
import csv
import json
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from step import Rival, Run, peak_mib, take_turns
from workloads import BUILD, Table, peer_types, print_table, summary_of

BATCH = 32
RATE = 3e-4


@dataclass(frozen=True)
class Work:
    train: Path
    test: Path
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    epochs: int = 3


def rows_of(file: Path) -> list[list[str]]:
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.reader(lines))


def run_in_transformers(work: Work, bf16: bool) -> Run:
    import torch
    import transformers

    torch.manual_seed(0)
    train, test = rows_of(work.train)[1:], rows_of(work.test)[1:]
    labels = sorted({row[1] for row in train})
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        work.model, num_labels=len(labels)
    )

    def batches_of(rows: list[list[str]]) -> list[dict[str, Any]]:
        parts = [
            [rows[i] for i in part.tolist()] for part in torch.randperm(len(rows)).split(BATCH)
        ]
        return [
            {
                **tokenizer([row[0] for row in part], padding=True, return_tensors="pt"),
                "labels": torch.tensor([labels.index(row[1]) for row in part]),
            }
            for part in parts
        ]

    batches = [batch for _ in range(work.epochs) for batch in batches_of(train)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    steps = len(batches)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()
    start = time.perf_counter()
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    seconds = time.perf_counter() - start
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    model.eval()
    with torch.no_grad():
        hits = [model(**batch).logits.argmax(-1) == batch["labels"] for batch in batches_of(test)]
    accuracy = torch.cat(hits).double().mean().item()
    return {"seconds": seconds, "accuracy": accuracy, "peak_resident_bytes": peak}


def run_in_lockstep(work: Work) -> Run:
    text, label, *_ = rows_of(work.train)[0]
    program = BUILD / "lockstep"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        flags = (
            f"--batch {BATCH} --lr {RATE} --epochs {work.epochs} --val-fraction 0 --json".split()
        )
        flags += ["--model", work.model, "--text-column", text, "--label-column", label]
        run = summary_of([program, "train", "--data", work.train, "--out", out, *flags])
        score = summary_of([program, "eval", "--model", out, "--data", work.test, "--json"])
        log = (out / "log.jsonl").read_text(encoding="utf-8").splitlines()
    seconds = sum(json.loads(line)["ms"] for line in log) / 1000
    return {**run, "seconds": seconds, "accuracy": score["accuracy"]}


def compare(work: Work, python: str, repeats: int) -> Table:
    peer = [python, "-B", __file__, str(work.train), str(work.test), "--peer-only"]
    peer += ["--model", work.model, "--epochs", str(work.epochs)]
    rivals: dict[str, Rival] = {
        f"transformers, {name}": partial(summary_of, peer + flags)
        for name, flags in peer_types().items()
    }
    results = take_turns({**rivals, "Lockstep": partial(run_in_lockstep, work)}, repeats)
    epochs = {
        name: statistics.median(run["seconds"] for run in runs) / work.epochs
        for name, runs in results.items()
    }
    fastest_peer = min(epochs[name] for name in rivals)
    yield ["Program", "s an epoch", "MiB", "Speed-up", "Accuracy"]
    for name, runs in results.items():
        speed = [f"{epochs[name]:.1f}", f"{peak_mib(runs):,.0f}"]
        yield [name, *speed, f"{fastest_peer / epochs[name]:.2f}x", f"{runs[0]['accuracy']:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--model", default=Work.model)
    parser.add_argument("--epochs", type=int, default=Work.epochs)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--python", default=sys.executable, help="has transformers (this one)")
    parser.add_argument("--bf16", action="store_true", help="with --peer-only, use autocast")
    parser.add_argument("--peer-only", action="store_true", help="one run here, printed as JSON")
    args = parser.parse_args()
    if min(args.epochs, args.repeats) < 1:
        parser.error("--epochs and --repeats must be at least 1")
    work = Work(args.train, args.test, args.model, args.epochs)
    if args.peer_only:
        print(json.dumps(run_in_transformers(work, args.bf16)))
    else:
        print_table(compare(work, args.python, args.repeats))


if __name__ == "__main__":
    main()
