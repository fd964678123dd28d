#!/usr/bin/env python3
"""Measures LoRA on mixtures of experts. The adapters are on attention, as PEFT's all-linear is.

granite  Granite 3.1 1B-A400M in q8, against PEFT. Run it with a Python that has PEFT.
qwen     the plans for Qwen3-30B-A3B's shape in q4, and a run of four such layers of random weights
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from workloads import GRANITE, lockstep, peer_types, print_table, summary_of

HERE = Path(__file__).resolve().parent
QWEN = {
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "hidden_size": 2048,
    "head_dim": 128,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}


def granite(turns: int) -> None:
    peer = [sys.executable, "-B", str(HERE / "pytorch_step.py"), "granite", "lora"]
    name, flags = list(peer_types().items())[-1]
    ours = f"train {GRANITE.flags()} --data {HERE.parents[1] / 'docs'} --lora 16 --base-type q8"
    rivals: dict[str, Callable[[], dict[str, Any]]] = {
        f"PEFT, {name}": lambda: summary_of([*peer, *flags]),
        "`q8`": lambda: lockstep(ours),
        "`q8 --recompute`": lambda: lockstep(f"{ours} --recompute"),
    }
    rounds = [{name: run() for name, run in rivals.items()} for _ in range(turns)]
    rows = [["Base", "ms", "MiB"]]
    for name in rivals:
        step = median(runs[name]["step_ms"] for runs in rounds)
        resident = min(runs[name]["peak_resident_bytes"] for runs in rounds) / 2**20
        rows.append([name, f"{step:,.0f}", f"{resident:,.0f}"])
    print_table(iter(rows))


def qwen(folder: Path) -> None:
    lockstep(f"tokenize --data {__file__} --out {folder}/ids.bin")

    def flags(layers: int) -> str:
        config = json.dumps(QWEN | {"num_hidden_layers": layers})
        (folder / "config.json").write_text(config, encoding="utf-8")
        return (
            f"--model {folder} --from-scratch --data {folder}/ids.bin --val-fraction 0 --lora 16 "
            "--base-type q4 --context 256 --batch 2 --steps 4 --no-save"
        )

    def planned(layers: int, layout: str = "") -> str:
        peak = lockstep(f"plan {flags(layers)} --memory 24GiB {layout}")["peak_bytes"]
        return f"{peak / 2**30:.2f} GiB"

    print(f"One machine needs {planned(48)}.")
    for layout in ("--pipeline 2", "--expert-ranks 2"):
        two = f"--backend mpi --world 2 --micro-batch 1 {layout}"
        print(f"With {layout}, each of two needs {planned(48, two)}.")
    run = lockstep(f"train {flags(4)}")
    print(
        f"Four layers take {run['peak_resident_bytes'] / 2**30:.2f} GiB, and their plan says",
        f"{planned(4)}. They train on {run['tokens_per_s']:.0f} tokens a second.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=["granite", "qwen"])
    parser.add_argument("--turns", type=int, choices=range(1, 10), default=3)
    options = parser.parse_args()
    if options.name == "granite":
        granite(options.turns)
    else:
        with tempfile.TemporaryDirectory() as folder:
            qwen(Path(folder))


if __name__ == "__main__":
    main()
