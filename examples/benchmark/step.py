#!/usr/bin/env python3
"""Times training steps on two cores, and measures their peak resident memory.

Rivals take turns, each in a new process, and are compared only within one run. Build the targets
lockstep_program and benchmark_peak first. With --against, each of Lockstep's runs takes turns with
the same run in another build of the program, which needs neither PyTorch nor benchmark_peak.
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

from workloads import (
    BUILD,
    FINE_TUNES,
    GPT2_MEDIUM,
    WORKLOADS,
    Workload,
    lockstep,
    peer_types,
    summary_of,
)

Run = dict[str, Any]
Rival = Callable[[], Run]

BASE_TYPES = ("bf16", "q8", "q4")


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


def theirs(python: str, name: str, *modes: str) -> dict[str, Rival]:
    """PyTorch in each mode and type."""
    command = [python, "-B", str(Path(__file__).with_name("pytorch_step.py")), name]
    return {
        f"PyTorch {mode}, {dtype}": partial(summary_of, [*command, mode, *flags])
        for mode in modes
        for dtype, flags in peer_types().items()
    }


def against_pytorch(python: str, name: str) -> Contest:
    workload = (WORKLOADS | FINE_TUNES)[name]
    modes = ("single",) if name in FINE_TUNES else ("single", "ddp")
    lockstep_runs = {
        "Lockstep": by_default(workload),
        "int8": by_default(workload, "--matmul int8"),
    }
    return Contest(workload, theirs(python, name, *modes) | lockstep_runs)


def against_peft(python: str, name: str) -> Contest:
    workload = FINE_TUNES[name]
    bases = {base: by_default(workload, f"--lora 16 --base-type {base}") for base in BASE_TYPES}
    return Contest(workload, theirs(python, name, "lora") | bases)


def against_fsdp2(python: str, workload: Workload) -> Contest:
    rivals = theirs(python, workload.preset, "fsdp2")
    for stage in (2, 3):
        rivals[f"stage {stage}"] = ours(workload, f"--world 2 --zero {stage}")
        rivals[f"on MPI, stage {stage}"] = ours(workload, f"--backend mpi --zero {stage}", mpi=True)
    return Contest(workload, rivals)


def two_at_once(rival: Rival) -> Run:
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


def all_contests(python: str, folder: str) -> dict[str, Contest]:
    gpt2 = WORKLOADS["gpt2"]
    longer = replace(gpt2, context=256, batch=8, steps=2)
    stage_3 = "--world 2 --zero 3"
    offload = f"{stage_3} --offload {folder}"
    return {
        **{name: against_pytorch(python, name) for name in WORKLOADS | FINE_TUNES},
        "lora": against_peft(python, "smollm2-256x2"),
        "threads": one_thread_and_two(replace(FINE_TUNES["smollm2-256x2"], batch=1, steps=4)),
        **{f"{name}-sharded": against_fsdp2(python, work) for name, work in WORKLOADS.items()},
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
        "medium": Contest(
            GPT2_MEDIUM, {"recomputed, on disk": ours(GPT2_MEDIUM, f"{offload} --recompute")}
        ),
    }


def between_builds(contest: Contest, other: Path) -> list[Contest]:
    """A contest of two for each rival that is one run of the program, as any release can run it."""
    return [
        Contest(contest.workload, {"the other build": partial(rival, program=other), name: rival})
        for name, rival in contest.rivals.items()
        if isinstance(rival, partial) and rival.func is lockstep and name != "int8"
    ]


def take_turns(rivals: dict[str, Rival], repeats: int) -> dict[str, list[Run]]:
    """Every other turn goes backwards, so that the machine's drift favours no rival."""
    runs: dict[str, list[Run]] = {name: [] for name in rivals}
    for repeat in range(repeats):
        for name in reversed(rivals) if repeat % 2 else rivals:
            runs[name].append(rivals[name]())
    return runs


def median_ms(runs: list[Run]) -> float:
    return float(statistics.median(run["step_ms"] for run in runs))


def peak_mib(runs: list[Run]) -> float:
    return float(max(run["peak_resident_bytes"] for run in runs) / 2**20)


def hold(contest: Contest, repeats: int, peak_flops: float | None) -> None:
    """Prints one line for each rival. The spread is the range of its times over their median."""
    results = take_turns(contest.rivals, repeats)
    first = median_ms(next(iter(results.values())))
    for name, runs in results.items():
        times = [run["step_ms"] for run in runs]
        median = median_ms(runs)
        share = f"{contest.workload.flops() * 1000 / median / peak_flops:.0%}" if peak_flops else ""
        print(
            f"  {name:26}{median:9.1f}{min(times):9.1f}{(max(times) - min(times)) / median:8.1%}"
            f"{first / median:7.2f}x{peak_mib(runs):9.0f}{share:>9}",
            flush=True,
        )


def main() -> None:
    names = list(all_contests("", ""))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(names)} (all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--python", default=sys.executable, help="has PyTorch and PEFT (this one)")
    parser.add_argument("--against", type=Path, metavar="PROGRAM", help="another build of lockstep")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no contest named {unknown.pop()}")
    if arguments.repeats < 1:
        parser.error(f"--repeats is {arguments.repeats}, but must be at least 1")

    peak_flops = None
    if not arguments.against:
        peak_flops = 2 * float(subprocess.check_output(BUILD / "examples/benchmark/benchmark_peak"))
        print(f"Two cores peak at {peak_flops / 1e9:.0f} GFLOP/s.")
    print(f"{'':28}{'ms/step':>9}{'best':>9}{'spread':>8}{'speed':>8}{'MiB':>9}{'of peak':>9}")
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # /tmp may be memory, not a disk.
        contests = all_contests(arguments.python, folder)
        for name in arguments.names or names:
            print(name)
            if arguments.against:
                for pair in between_builds(contests[name], arguments.against.resolve()):
                    hold(pair, arguments.repeats, None)
            else:  # A frozen base skips a third of the arithmetic that `flops` counts.
                hold(contests[name], arguments.repeats, None if name == "lora" else peak_flops)


if __name__ == "__main__":
    main()
