"""The benchmark's workloads, and how to run one in Lockstep."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("LOCKSTEP_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))

Table = Iterator[list[str]]  # The header, and then the rows.

# Open MPI needs leave to run as root.
ENVIRONMENT = {**os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass(frozen=True)
class Workload:
    """A preset of the lockstep program or a model on the hub, with the shape of one step."""

    preset: str
    layers: int
    heads: int
    width: int
    vocabulary: int
    positions: int
    context: int
    batch: int
    steps: int  # Timed, after two that are not.
    layer_weights: int = 0  # Of a layer's products, unless they are GPT-2's.

    def flops(self) -> float:
        """Of a step's matrix products, with only the causal half of attention."""
        per_layer = (self.layer_weights or 12 * self.width**2) + self.context * self.width
        per_token = self.layers * per_layer + self.vocabulary * self.width
        return 6.0 * per_token * self.batch * self.context

    def flags(self) -> str:
        return (
            f"--model {self.preset} --context {self.context} --batch {self.batch} "
            f"--steps {self.steps + 2} --lr 1e-4 --clip 1 --dropout 0 --val-fraction 0"
        )


WORKLOADS = {
    workload.preset: workload
    for workload in [
        Workload("tiny", 4, 4, 128, 256, 64, context=64, batch=12, steps=60),
        Workload("small", 6, 6, 384, 256, 256, context=256, batch=8, steps=4),
        Workload("gpt2", 12, 12, 768, 50257, 1024, context=64, batch=4, steps=4),
    ]
}

GPT2_MEDIUM = Workload("gpt2-medium", 24, 16, 1024, 50257, 1024, context=64, batch=2, steps=1)
SMOLLM2 = Workload("HuggingFaceTB/SmolLM2-135M", 30, 9, 576, 49152, 8192, 256, 2, 2, 3_538_944)
GRANITE = Workload(
    "ibm-granite/granite-3.1-1b-a400m-instruct", 24, 16, 1024, 49155, 131072, 256, 2, 3, 15_728_640
)
FINE_TUNES = {
    "smollm2-256x2": SMOLLM2,
    "smollm2-1024x1": replace(SMOLLM2, context=1024, batch=1),
}


def peer_types() -> dict[str, list[str]]:
    """The types to try a peer in, with their flags. Without instructions, bf16 is far slower."""
    has_bf16 = "bf16" in Path("/proc/cpuinfo").read_text()
    return {"float32": [], "bf16": ["--bf16"]} if has_bf16 else {"float32": []}


def print_table(table: Table) -> None:
    for number, row in enumerate(table):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")


def summary_of(command: Sequence[str | Path]) -> dict[str, Any]:
    """Runs a command that prints one JSON object."""
    ended = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=False)
    if ended.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{ended.stderr}")
    summary: dict[str, Any] = json.loads(ended.stdout)
    return summary


@cache
def saves_by_default(program: Path) -> bool:
    """An earlier release, as given to `step.py --against`, may not."""
    return "--no-save" in subprocess.check_output([program, "train", "--help"], text=True)


def lockstep(
    arguments: str, launcher: Sequence[str] = (), program: Path = BUILD / "lockstep"
) -> dict[str, Any]:
    """A run that names no --out saves nothing."""
    words = arguments.split()
    if words[0] == "train" and "--out" not in words and saves_by_default(program):
        words.append("--no-save")
    return summary_of([*launcher, program, *words, "--json"])
