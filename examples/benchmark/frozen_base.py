#!/usr/bin/env python3
"""Measures adapters on each type of frozen base: large models, quality and decoding.

Build the target lockstep_program first. `losses` needs a Python that has PEFT, and `8b` needs 22 GB
of disk in the build folder. `decode` needs llama.cpp's llama-bench on the PATH, built for this CPU:
conda-forge's uses no AVX. `step.py lora` compares speed and memory with PEFT's.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from random_llama import LLAMA_1B, LLAMA_8B, Llama
from workloads import BUILD, SMOLLM2, lockstep, summary_of

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Setup:
    folder: Path  # Empty, and on a disk.
    model: str | None
    steps: int | None
    types: list[str]


def report(name: str, tokens: int, run: dict[str, Any]) -> None:
    speed = 1000 * tokens / run["step_ms"]
    resident = run["peak_resident_bytes"] / 2**20
    print(f"  {name:6}{speed:9.1f} tokens/s{resident:7.0f} MiB", end="")


def write_prose(folder: Path) -> tuple[Path, Path]:
    """The manual's paragraphs, as text to train on and 10,000 characters to hold out."""
    paragraphs = [
        " ".join(paragraph.split())
        for page in sorted((HERE.parents[1] / "docs").glob("*.md"))
        for paragraph in page.read_text(encoding="utf-8").split("\n\n")
        if paragraph[:1].isupper()
    ]
    held_out = "\n\n".join(paragraphs[::4])[:10_000]
    del paragraphs[::4]
    (folder / "train.txt").write_text("\n\n".join(paragraphs), encoding="utf-8")
    (folder / "val.txt").write_text(held_out, encoding="utf-8")
    return folder / "train.txt", folder / "val.txt"


def losses(setup: Setup) -> None:
    """Ten steps of SmolLM2-135M at rank 16, on an exact base, from PEFT's first adapter."""
    text, _ = write_prose(setup.folder)
    model = setup.model or SMOLLM2.preset
    both = summary_of([sys.executable, "-B", HERE / "peft_losses.py", model, text, setup.folder])
    pairs = list(zip(both["peft"], both["lockstep"], strict=True))
    for theirs, ours in pairs:
        print(f"  PEFT {theirs:.6f}  Lockstep {ours:.6f}")
    print(f"  largest gap {max(abs(theirs - ours) for theirs, ours in pairs):.1e}")


def large_model(shape: Llama, offload: bool, setup: Setup) -> None:
    """Steps of 512 tokens in q4, on random weights that are read from a bf16 file."""
    folder = setup.folder
    shape.save(folder / "model")
    lockstep(f"tokenize --data {__file__} --out {folder}/ids.bin")
    flags = (
        f"train --model {folder}/model --data {folder}/ids.bin --val-fraction 0 --lora 16 "
        f"--base-type q4 --context 512 --batch 1 --steps {setup.steps or 2} --recompute"
    )
    report("q4", 512, lockstep(flags + (f" --zero 3 --offload {folder}" if offload else "")))
    print()


def quality(setup: Setup) -> None:
    """SmolLM2-360M's loss on held-out text, before and after the same short fine-tune."""
    text, held_out = write_prose(setup.folder)
    first = None
    for base in setup.types:
        steps = setup.steps or 30
        out = setup.folder / base
        after = lockstep(
            f"train --model {setup.model or 'HuggingFaceTB/SmolLM2-360M'} --base-type {base} "
            f"--data {text} --val {held_out} --lora 16 --context 256 --batch 1 --steps {steps} "
            f"--eval-every {steps} --out {out}"
        )["val_loss"]
        log = (out / "log.jsonl").read_text(encoding="utf-8").splitlines()
        before = json.loads(log[0])["val_loss"]
        first = first or after
        print(f"  {base:6}{before:9.4f} to{after:7.4f}{after / first - 1:+8.2%}", flush=True)


def timed_sample(flags: str, tokens: int) -> tuple[float, int]:
    """The seconds of the quickest of three runs, and the tokens that it made."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        made = len(lockstep(f"sample {flags} --tokens {tokens}")["ids"])
        runs.append((time.perf_counter() - start, made))
    return min(runs)


def decode(setup: Setup) -> None:
    """Greedy decoding on two threads. Timing two lengths takes out the loading of the model."""
    model = f"--model {setup.model or SMOLLM2.preset}"
    gguf = f"{setup.folder}/q8.gguf"
    lockstep(f"export {model} --format gguf --type q8_0 --out {gguf}")
    bench = ["llama-bench", "-m", gguf, "-t", "2", "-p", "0", "-n", "128", "-r", "3", "-o", "json"]
    result = json.loads(subprocess.check_output(bench, stderr=subprocess.DEVNULL))
    theirs = max(result[0]["samples_ts"])
    print(f"  llama.cpp q8_0{theirs:7.1f} tokens/s", flush=True)
    for base in setup.types:
        flags = f"{model} --base-type {base} --threads 2 --temperature 0 --prompt Once"
        (short, few), (long, many) = timed_sample(flags, 1), timed_sample(flags, 129)
        speed = (many - few) / (long - short)
        print(f"  {base:14}{speed:7.1f} tokens/s{speed / theirs:7.2f}x", flush=True)


MEASURES: dict[str, Callable[[Setup], None]] = {
    "losses": losses,
    "1b": partial(large_model, LLAMA_1B, False),
    "8b": partial(large_model, LLAMA_8B, True),
    "quality": quality,
    "decode": decode,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=MEASURES)
    parser.add_argument("--model", help="a folder or a hub name, in place of SmolLM2")
    parser.add_argument("--steps", type=int, help="for quality, 1b and 8b")
    parser.add_argument("--types", nargs="+", default=["bf16", "q8", "q4"], help="of the base")
    args = parser.parse_args()
    for name in args.names:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # /tmp may be memory, not a disk.
            MEASURES[name](Setup(Path(folder), args.model, args.steps, args.types))


if __name__ == "__main__":
    main()
