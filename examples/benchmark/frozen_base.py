#!/usr/bin/env python3
"""Measures adapters on each type of frozen base: speed, memory, quality and decoding.

Build the target lockstep_program first. `peft` needs a Python that has PEFT, and `decode` needs
llama.cpp's llama-bench on the PATH.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from workloads import BUILD, SMOLLM2, lockstep, summary_of

TYPES = ("bf16", "q8", "q4")


def report(name: str, tokens: int, run: dict[str, Any]) -> None:
    speed = 1000 * tokens / run["step_ms"]
    resident = run["peak_resident_bytes"] / 2**20
    print(f"  {name:6}{speed:9.1f} tokens/s{resident:7.0f} MiB", flush=True)


def against_peft(_: Path) -> None:
    """SmolLM2-135M at rank 16, on two rows of 256 tokens."""
    tokens = SMOLLM2.context * SMOLLM2.batch
    shape = map(str, (SMOLLM2.context, SMOLLM2.batch, SMOLLM2.steps))
    script = Path(__file__).with_name("peft_step.py")
    report("PEFT", tokens, summary_of([sys.executable, "-B", script, SMOLLM2.preset, *shape]))
    for base in TYPES:
        report(base, tokens, lockstep(f"train {SMOLLM2.flags()} --lora 16 --base-type {base}"))


def llama_shape(width: int, inner: int, layers: int, offload: bool, folder: Path) -> None:
    """One step of 512 tokens on random weights in q4. Llama 3.2 1B ties its head."""
    config = {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": width == 2048,
    }
    (folder / "config.json").write_text(json.dumps(config))
    lockstep(f"tokenize --data {__file__} --out {folder}/ids.bin")
    flags = (
        f"train --model {folder} --from-scratch --data {folder}/ids.bin --val-fraction 0 --lora 16 "
        "--base-type q4 --context 512 --batch 1 --steps 1 --recompute"
    )
    report("q4", 512, lockstep(flags + (f" --zero 3 --offload {folder}" if offload else "")))


def quality(_: Path) -> None:
    """The loss on held-out text after the same short fine-tune on the library's sources."""
    flags = "--model HuggingFaceTB/SmolLM2-360M --lora 16 --context 256 --batch 1 --steps 8"
    for base in TYPES:
        run = lockstep(f"train {flags} --base-type {base} --eval-every 8 --eval-batches 8")
        print(f"  {base:6}{run['val_loss']:9.4f}", flush=True)


def decode(folder: Path) -> None:
    """Greedy decoding on two threads. Timing two lengths takes out the loading of the model."""
    model = f"--model {SMOLLM2.preset}"
    lockstep(f"export {model} --format gguf --type q8_0 --out {folder}/q8.gguf")
    bench = ["llama-bench", "-m", f"{folder}/q8.gguf", "-t", "2", "-p", "0", "-n", "128"]
    bench += ["-r", "2", "-o", "json"]
    theirs = json.loads(subprocess.check_output(bench, stderr=subprocess.DEVNULL))[0]["avg_ts"]
    print(f"  llama.cpp q8_0{theirs:7.1f} tokens/s")
    for base in TYPES:
        flags = f"sample {model} --base-type {base} --threads 2 --temperature 0 --prompt Once"
        runs = []
        for tokens in (1, 129):
            start = time.perf_counter()
            made = len(lockstep(f"{flags} --tokens {tokens}")["ids"])
            runs.append((made, time.perf_counter() - start))
        print(f"  {base:14}{(runs[1][0] - runs[0][0]) / (runs[1][1] - runs[0][1]):7.1f} tokens/s")


MEASURES: dict[str, Callable[[Path], None]] = {
    "peft": against_peft,
    "1b": partial(llama_shape, 2048, 8192, 16, False),
    "8b": partial(llama_shape, 4096, 14336, 32, True),
    "quality": quality,
    "decode": decode,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=MEASURES)
    for name in parser.parse_args().names:
        print(name)
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # /tmp may be memory, not a disk.
            MEASURES[name](Path(folder))


if __name__ == "__main__":
    main()
