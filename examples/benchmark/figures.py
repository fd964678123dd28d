#!/usr/bin/env python3
"""Measures every figure of docs/performance.md, and prints that page's tables.

It wants two idle cores, 10 GB of memory, 6 GB of disk in the build folder and the target
lockstep_program. It downloads HuggingFaceTB/SmolLM2-135M and its -Instruct, and MiniLM.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import classifier
import compile_time
import conversations
import predict
from step import BASE_TYPES, Contest, against_peft, against_pytorch, median_ms, peak_mib, take_turns
from workloads import (
    BUILD,
    GPT2_MEDIUM,
    SMOLLM2,
    WORKLOADS,
    Table,
    lockstep,
    print_table,
    summary_of,
)

STEPS = {
    "tiny": "`tiny`, 12 x 64",
    "small": "`small`, 8 x 256",
    "gpt2": "`gpt2`, 4 x 64",
    "smollm2-256x2": "SmolLM2-135M, 2 x 256",
}
SHAKESPEARE_RECIPE = (
    "--model tiny --context 64 --batch 12 --micro-batch 3 --steps 2000 --lr 1e-3 --min-lr 1e-4 "
    "--warmup 100 --beta2 0.99 --weight-decay 0.1 --world 2 --zero 2"
)
TUNING_RECIPE = (
    f"--model {SMOLLM2.preset} --context 256 --batch 2 --steps 30 --val-fraction 0.02 "
    "--eval-batches 12 --eval-every 30"
)


@dataclass(frozen=True)
class Setup:
    python: str
    shakespeare: Path
    conversations: list[Path]
    queries: Path | None
    llama_server: Path | None
    labelled: list[Path]  # Training and test texts, or neither.
    repeats: int
    folder: Path  # Empty, and on a disk.


@dataclass(frozen=True)
class Result:
    ms: float
    mib: float

    def cells(self) -> list[str]:
        return [f"{self.ms:,.0f}", f"{self.mib:,.0f}"]


def race(contest: Contest, repeats: int) -> tuple[str, Result, dict[str, Result]]:
    """Returns PyTorch's fastest setup, its best time and memory in any setup, and our results.

    Every setup has one turn. Those that were too slow for drift to explain have no more.
    """
    runs = take_turns(contest.rivals, 1)
    peers = [name for name in runs if name.startswith("PyTorch")]
    ours = [name for name in runs if name not in peers]
    limit = 1.5 * min(median_ms(runs[name]) for name in peers)
    close = [name for name in peers if median_ms(runs[name]) <= limit]
    finalists = {name: contest.rivals[name] for name in [*ours, *close]}
    for name, more in take_turns(finalists, repeats - 1).items():
        runs[name] += more
    fastest = min(close, key=lambda name: median_ms(runs[name]))
    best = Result(median_ms(runs[fastest]), min(peak_mib(runs[name]) for name in peers))
    results = {name: Result(median_ms(runs[name]), peak_mib(runs[name])) for name in ours}
    return re.sub(r"PyTorch (single, |lora, )?", "", fastest).replace("ddp", "DDP"), best, results


def machine(setup: Setup) -> Table:
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = cpu.get("model name", os.uname().machine)
    if "cpu family" in cpu:  # A virtual machine may give little more than the maker's name.
        name += f" (family {cpu['cpu family']}, model {cpu['model']})"
    ask = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    packages = ["torch", "transformers", "peft", "trl"]
    versions = subprocess.check_output([setup.python, "-c", ask, *packages], text=True).split()
    program = subprocess.check_output([BUILD / "lockstep", "--version"], text=True)
    yield ["Part", "Used"]
    yield ["CPU", f"{len(os.sched_getaffinity(0))} cores of {name}"]
    yield ["Compiler", compile_time.compiler_version()]
    yield ["Program", ", ".join(program.splitlines())]
    yield ["Peers", ", ".join(map(" ".join, zip(packages, versions, strict=True)))]


def speed(setup: Setup) -> Table:
    yield [
        "Model, batch x context",
        "PyTorch's fastest",
        "ms",
        "MiB",
        "Our ms",
        "MiB",
        "Speed-up",
        "With int8",
    ]
    for name, title in STEPS.items():
        fastest, peer, results = race(against_pytorch(setup.python, name), setup.repeats)
        ours = results["Lockstep"]
        ratios = [f"{peer.ms / result.ms:.2f}x" for result in (ours, results["int8"])]
        yield [title, fastest, *peer.cells(), *ours.cells(), *ratios]


def opening(setup: Setup) -> Path:
    text = setup.folder / "opening.txt"
    text.write_bytes(setup.shakespeare.read_bytes()[:4000])
    return text


def lora(setup: Setup) -> Table:
    text = opening(setup)
    fastest, peer, results = race(against_peft(setup.python, "smollm2-256x2"), setup.repeats)
    yield ["Base", "ms", "MiB", "Speed-up", "Loss before tuning"]
    yield [f"PEFT, {fastest}", *peer.cells(), "", ""]
    for base in BASE_TYPES:
        flags = f"--model {SMOLLM2.preset} --base-type {base} --data {text} --context 256"
        ours, loss = results[base], lockstep(f"eval {flags}")["loss"]
        yield [f"`{base}`", *ours.cells(), f"{peer.ms / ours.ms:.2f}x", f"{loss:.3f}"]


def chats(setup: Setup) -> Table:
    yield ["Conversations", "TRL s", "MiB", "Our s", "MiB", "Speed-up"]
    for data in setup.conversations:
        runs = take_turns(conversations.rivals_on(data, setup.python), 1)
        (ours,) = runs.pop("Lockstep")
        trl = min((run for (run,) in runs.values()), key=lambda run: run["seconds"])
        cells = [(f"{run['seconds']:.1f}", f"{peak_mib([run]):,.0f}") for run in (trl, ours)]
        yield [data.stem, *cells[0], *cells[1], f"{trl['seconds'] / ours['seconds']:.1f}x"]


def answers(setup: Setup) -> Table:
    if setup.queries:
        yield from predict.compare(predict.Work(setup.queries), setup.python, setup.llama_server, 1)


def labels(setup: Setup) -> Table:
    if setup.labelled:
        train, test = setup.labelled
        yield from classifier.compare(classifier.Work(train, test, epochs=1), setup.python, 1)


def memory(setup: Setup) -> Table:
    gpt2 = replace(WORKLOADS["gpt2"], steps=1).flags()
    runs = {f"`gpt2`, 4 ranks, stage {n}": f"{gpt2} --world 4 --zero {n}" for n in range(4)}
    runs["`gpt2-medium`, 2 ranks, stage 3, `--recompute --offload`"] = (
        f"{GPT2_MEDIUM.flags()} --world 2 --zero 3 --recompute --offload {setup.folder}"
    )
    yield ["Run", "Planned MiB", "Measured MiB"]
    for title, flags in runs.items():
        planned = lockstep(f"plan {flags} --micro-batch 1 --no-save")["resident_bytes"]
        measured = peak_mib([lockstep(f"train {flags} --micro-batch 1")])
        yield [title, f"{planned / 2**20:,.0f}", f"{measured:,.0f}"]


def accuracy(setup: Setup) -> Table:
    script = Path(__file__).with_name("gradient_error.py")
    errors = summary_of([setup.python, "-B", script, opening(setup)])
    yield ["Arithmetic", "Gradient error", "Loss from scratch", "Loss after fine-tuning"]
    yield ["PyTorch, bf16 autocast", f"{errors['bf16']['median']:.2%}", "", ""]
    for matmul in ("fp32", "int16", "int8"):
        train = f"train --data {setup.shakespeare} --matmul {matmul}"
        runs = [lockstep(f"{train} {recipe}") for recipe in (SHAKESPEARE_RECIPE, TUNING_RECIPE)]
        losses = [f"{run['val_loss']:.4f}" for run in runs]
        yield [f"`{matmul}`", f"{errors[matmul]['median']:.2%}", *losses]


def compiling(_: Setup) -> Table:
    yield ["Tutorial", "Header-only", "With `lockstep::compiled`"]
    for tutorial in compile_time.TUTORIALS:
        yield [f"`{tutorial}.cpp`", *(f"{row[-1]:.0f}" for row in compile_time.measure([tutorial]))]


TABLES = {
    table.__name__: table
    for table in (machine, speed, lora, chats, answers, labels, memory, accuracy, compiling)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shakespeare", type=Path, help="Tiny Shakespeare, from Karpathy's char-rnn")
    parser.add_argument("conversations", nargs="*", type=Path, help="as for conversations.py")
    parser.add_argument("--queries", type=Path, help="as for predict.py")
    parser.add_argument("--llama-server", type=Path, metavar="PROGRAM", help="likewise")
    parser.add_argument("--labelled", nargs=2, type=Path, default=[], help="as for classifier.py")
    parser.add_argument("--python", default=sys.executable, help="has PEFT and TRL (this one)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    if not arguments.shakespeare.is_file():
        parser.error(f"{arguments.shakespeare} is not a file")
    if arguments.repeats < 1:
        parser.error(f"--repeats is {arguments.repeats}, but must be at least 1")

    with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # /tmp may be memory, not a disk.
        setup = Setup(
            arguments.python,
            arguments.shakespeare,
            arguments.conversations,
            arguments.queries,
            arguments.llama_server,
            arguments.labelled,
            arguments.repeats,
            Path(folder),
        )
        for name in arguments.only:
            print_table(TABLES[name](setup))
            print()


if __name__ == "__main__":
    main()
