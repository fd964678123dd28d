#!/usr/bin/env python3
"""Trains `small` on islands between two network namespaces, with a core each. It needs root.

A check fails unless:

  link    at 100 Mbit/s, DiLoCo in int8 keeps 90% of its speed on the fast link, and sends under a
          fiftieth of stage 2's bytes
  uneven  with the first machine at half speed, the two reach 85% of the sum of their speeds
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

from network import HOSTS, SMALL, most_sent, slow_link, two_machines
from workloads import BUILD, lockstep


def step_seconds(flags: str, launcher: Sequence[str], program: Path, skipped: int) -> float:
    """The mean after the `skipped` steps. A median would leave out the outer steps."""
    with tempfile.TemporaryDirectory() as folder:
        lockstep(f"train {flags} --out {folder}/run", launcher, program)
        lines = Path(folder, "run/log.jsonl").read_text().splitlines()
    return float(mean(json.loads(line)["ms"] for line in lines[skipped:])) / 1000


def check_link(program: Path, turns: int) -> bool:
    run = f"{replace(SMALL, steps=48).flags()} --micro-batch 2 --backend mpi"
    diloco = f"{run} --islands 2 --sync-every 25 --compress int8"
    kept = []
    with two_machines() as mpirun:
        one_round = f"{SMALL.flags()} --micro-batch 4 --backend mpi --zero 2"
        zero = most_sent(lockstep(f"train {one_round}", mpirun, program))
        sent = most_sent(lockstep(f"train {diloco}", mpirun, program))
        print(f"A step sends {sent:,} bytes, and one of stage 2 {zero / sent:.0f} times as many.")
        for _ in range(turns):
            fast = step_seconds(diloco, mpirun, program, 2)
            with slow_link(100e6 / 8):
                slow = step_seconds(diloco, mpirun, program, 2)
            print(f"A step takes {fast:.3f} s, or {slow:.3f} s at 100 Mbit/s.", flush=True)
            kept.append(fast / slow)
    print(f"It keeps {median(kept):.0%} of its speed ({min(kept):.0%} to {max(kept):.0%}).")
    return 50 * sent < zero and median(kept) >= 0.9


@contextmanager
def shared_core(core: int) -> Iterator[None]:
    """Another process takes half of that core."""
    with subprocess.Popen(["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]) as other:
        try:
            yield
        finally:
            other.kill()


def check_uneven(program: Path, turns: int) -> bool:
    cores = sorted(os.sched_getaffinity(0))
    recipe = "--micro-batch 2 --islands 3"
    alone = f"{replace(SMALL, batch=36, steps=1).flags()} {recipe}"
    together = f"{replace(SMALL, batch=36, steps=8).flags()} {recipe} --hosts {','.join(HOSTS)}"
    shares = []
    with two_machines() as mpirun, shared_core(cores[0]):
        for _ in range(turns):
            slow, fast = (
                step_seconds(alone, ["taskset", "-c", str(core)], program, 1)
                for core in (cores[0], cores[-1])
            )
            both = step_seconds(together, mpirun[: mpirun.index("mpirun")], program, 4)
            print(f"A step takes {slow:.2f} and {fast:.2f} s alone, and {both:.2f} s.", flush=True)
            shares.append(1 / both / (1 / slow + 1 / fast))
    print(f"That is {median(shares):.0%} of their sum ({min(shares):.0%} to {max(shares):.0%}).")
    return median(shares) >= 0.85


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    checks = {"link": check_link, "uneven": check_uneven}
    parser.add_argument("check", choices=checks)
    parser.add_argument("--program", type=Path, default=BUILD / "lockstep")
    parser.add_argument("--turns", type=int, choices=range(1, 10), default=3)
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making network namespaces needs root")
    return 0 if checks[options.check](options.program.resolve(), options.turns) else 1


if __name__ == "__main__":
    sys.exit(main())
