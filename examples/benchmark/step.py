#!/usr/bin/env python3
"""Times training steps on two cores, and measures their peak resident memory.

Rivals take turns, each in a new process, and are compared only within one run. Run this with a
Python that has PyTorch and transformers, after building the targets lockstep_program and
benchmark_peak.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from chart import Bar, write_chart
from workloads import BUILD, FINE_TUNES, WORKLOADS, Workload, lockstep, summary_of

Rival = Callable[[], dict[str, Any]]


@dataclass
class Contest:
    workload: Workload
    rivals: dict[str, Rival]  # The others are compared with the first.


def ours(workload: Workload, flags: str, micro_batch: int = 0, mpi: bool = False) -> Rival:
    micro_batch = micro_batch or workload.batch // 2
    launcher = ["mpirun", "-n", "2", "--bind-to", "core"] if mpi else []
    arguments = f"train {workload.flags()} --micro-batch {micro_batch} {flags}"
    return partial(lockstep, arguments, launcher)


def by_default(workload: Workload, flags: str = "") -> Rival:
    return partial(lockstep, f"train {workload.flags()} {flags}")


def theirs(name: str, mode: str) -> Rival:
    script = Path(__file__).with_name("pytorch_step.py")
    return partial(summary_of, [sys.executable, "-B", script, name, mode])


def against_pytorch(workload: Workload) -> Contest:
    modes = ("single", "ddp")
    rivals = {f"PyTorch {mode}": theirs(workload.preset, mode) for mode in modes}
    return Contest(workload, {**rivals, "Lockstep": by_default(workload)})


def against_transformers(name: str) -> Contest:
    workload = FINE_TUNES[name]
    rivals = {"PyTorch transformers": theirs(name, "single"), "Lockstep": by_default(workload)}
    return Contest(workload, rivals)


def against_fsdp2(workload: Workload) -> Contest:
    rivals = {"PyTorch fsdp2": theirs(workload.preset, "fsdp2")}
    for stage in (2, 3):
        rivals[f"stage {stage}"] = ours(workload, f"--world 2 --zero {stage}")
        rivals[f"on MPI, stage {stage}"] = ours(workload, f"--backend mpi --zero {stage}", mpi=True)
    return Contest(workload, rivals)


def two_at_once(rival: Rival) -> dict[str, Any]:
    """Two runs that share nothing but the machine, as one that takes both their steps."""
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: rival(), range(2)))
    return {
        "step_ms": 1 / sum(1 / run["step_ms"] for run in runs),
        "peak_resident_bytes": sum(run["peak_resident_bytes"] for run in runs),
    }


def one_thread_and_two(workload: Workload) -> Contest:
    rivals = {flag: by_default(workload, flag) for flag in ("--threads 1", "--threads 2")}
    return Contest(workload, {**rivals, "two runs": partial(two_at_once, rivals["--threads 1"])})


def stage_2_and_3(workload: Workload) -> Contest:
    """Short runs side by side, to tell a small difference from the machine's drift."""
    short = replace(workload, steps=workload.steps // 2)
    return Contest(short, {f"stage {n}": ours(short, f"--world 2 --zero {n}") for n in (2, 3)})


def scaling(worlds: list[int], micro_batch: int) -> Contest:
    small = WORKLOADS["small"]
    flags = [f"--world {world} --zero 2 --threads 1" for world in worlds]
    return Contest(small, {flag: ours(small, flag, micro_batch) for flag in flags})


def all_contests(folder: str) -> dict[str, Contest]:
    gpt2 = WORKLOADS["gpt2"]
    longer = replace(gpt2, context=256, batch=8, steps=2)
    medium = replace(gpt2, preset="gpt2-medium", layers=24, heads=16, width=1024, batch=2, steps=1)
    stage_3 = "--world 2 --zero 3"
    offload = f"{stage_3} --offload {folder}"
    return {
        **{name: against_pytorch(workload) for name, workload in WORKLOADS.items()},
        **{name: against_transformers(name) for name in FINE_TUNES},
        "threads": one_thread_and_two(replace(FINE_TUNES["smollm2-256x2"], batch=1, steps=4)),
        **{f"{name}-sharded": against_fsdp2(workload) for name, workload in WORKLOADS.items()},
        **{f"{name}-3": stage_2_and_3(workload) for name, workload in WORKLOADS.items()},
        "scaling": scaling([1, 2], micro_batch=4),
        "crowded": scaling([2, 8], micro_batch=1),
        "offload": Contest(
            longer, {"in memory": ours(longer, stage_3), "on disk": ours(longer, offload)}
        ),
        "stages": Contest(
            gpt2,
            {f"stage {stage}": ours(gpt2, f"--world 4 --zero {stage}", 1) for stage in range(4)},
        ),
        "medium": Contest(medium, {"recomputed, on disk": ours(medium, f"{offload} --recompute")}),
    }


def hold(contest: Contest, repeats: int, peak_flops: float) -> list[Bar]:
    """Prints one line for each rival. The spread is the range of its times over their median."""
    names = list(contest.rivals)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for repeat in range(repeats):
        for name in reversed(names) if repeat % 2 else names:
            runs[name].append(contest.rivals[name]())
    bars = []
    first = statistics.median(run["step_ms"] for run in runs[names[0]])
    for name in names:
        times = [run["step_ms"] for run in runs[name]]
        median = statistics.median(times)
        resident = max(run["peak_resident_bytes"] for run in runs[name]) / 2**20
        share = contest.workload.flops() / (median / 1000) / peak_flops
        print(
            f"  {name:22}{median:9.1f}{min(times):9.1f}{(max(times) - min(times)) / median:8.1%}"
            f"{first / median:7.2f}x{share:9.0%}{resident:9.0f}",
            flush=True,
        )
        bars.append(Bar(name, first / median, "PyTorch" not in name))
    return bars


def main() -> None:
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # /tmp may be memory, not a disk.
        contests = all_contests(folder)
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("names", nargs="*", help=f"any of {', '.join(contests)} (all)")
        parser.add_argument("--repeats", type=int, default=3)
        parser.add_argument("--chart", type=Path, help="an SVG file for the contests with PyTorch")
        arguments = parser.parse_args()
        if unknown := set(arguments.names) - set(contests):
            parser.error(f"there is no contest named {unknown.pop()}")
        if arguments.repeats < 1:
            parser.error(f"--repeats is {arguments.repeats}, but must be at least 1")

        peak_flops = 2 * float(subprocess.check_output(BUILD / "examples/benchmark/benchmark_peak"))
        print(f"Two cores peak at {peak_flops / 1e9:.0f} GFLOP/s.")
        print(f"{'':24}{'ms/step':>9}{'best':>9}{'spread':>8}{'speed':>8}{'of peak':>9}{'MiB':>9}")
        results = {}
        for name in arguments.names or contests:
            print(name)
            results[name] = hold(contests[name], arguments.repeats, peak_flops)
    if arguments.chart:
        groups = {name: bars for name, bars in results.items() if name in WORKLOADS | FINE_TUNES}
        write_chart(arguments.chart, "Speed of a step, relative to PyTorch in one process", groups)


if __name__ == "__main__":
    main()
