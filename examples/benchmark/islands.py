#!/usr/bin/env python3
"""Trains `small` on islands between two network namespaces, with a core each. It needs root.

A check fails unless:

  link    at 100 Mbit/s, DiLoCo in int8 keeps 90% of its speed on the fast link, and sends under a
          fiftieth of stage 2's bytes
  uneven  with the first machine at half speed, three islands reach 85% of the sum of the machines'
          speeds. It also gives the share without --islands.
  bits    four islands give one rank's weights on two and four, and after a resume between outer
          steps, and send what the plan says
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
    run = f"{replace(SMALL, steps=73).flags()} --micro-batch 2 --backend mpi"
    diloco = f"{run} --islands 2 --sync-every 25 --compress int8"
    kept = []
    with two_machines() as mpirun:
        one_round = f"{SMALL.flags()} --micro-batch 4 --backend mpi --zero 2"
        zero = most_sent(lockstep(f"train {one_round}", mpirun, program))
        sent = most_sent(lockstep(f"train {diloco}", mpirun, program))
        print(f"A step sends {sent:,} bytes, and one of stage 2 {zero / sent:.0f} times as many.")
        for _ in range(turns):
            fast = step_seconds(diloco, mpirun, program, 25)
            with slow_link(100e6 / 8):
                slow = step_seconds(diloco, mpirun, program, 25)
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
    share_of_sum("--micro-batch 4", program, turns)
    return share_of_sum("--micro-batch 2 --islands 3", program, turns) >= 0.85


def share_of_sum(recipe: str, program: Path, turns: int) -> float:
    cores = sorted(os.sched_getaffinity(0))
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
    spread = f"{min(shares):.0%} to {max(shares):.0%}"
    print(f"With {recipe}, that is {median(shares):.0%} of their sum ({spread}).")
    return median(shares)


def same_on_hosts(recipe: str, launcher: Sequence[str], program: Path, folder: Path) -> bool:
    flags = f"{replace(SMALL, batch=8, context=32, steps=4).flags()} --micro-batch 1 {recipe}"
    hosts = {2: ",".join(HOSTS), 4: ",".join([*HOSTS, *HOSTS])}
    lockstep(f"train {flags} --out {folder}/1", program=program)
    as_planned = True
    for world, names in hosts.items():
        run = lockstep(f"train {flags} --hosts {names} --out {folder}/{world}", launcher, program)
        plan = lockstep(f"plan {flags} --backend mpi --world {world}", program=program)
        as_planned &= most_sent(run) == most_sent(plan)
    resumed = f"train {flags} --out {folder}/resumed"
    lockstep(f"{resumed} --hosts {hosts[4]} --stop-after 2", launcher, program)
    lockstep(f"{resumed} --hosts {hosts[2]} --resume", launcher, program)
    models = {path.read_bytes() for path in folder.glob("*/model.safetensors")}
    print(f"{recipe}: {len(models)} distinct models of 4; traffic as planned: {as_planned}")
    return len(models) == 1 and as_planned


def check_bits(program: Path, _turns: int) -> bool:
    passed = True
    with two_machines() as mpirun:
        for more in ("", " --compress int8", " --sync-every 3", " --sync-every 3 --compress int8"):
            with tempfile.TemporaryDirectory() as folder:
                launcher = mpirun[: mpirun.index("mpirun")]
                passed &= same_on_hosts(f"--islands 4{more}", launcher, program, Path(folder))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    checks = {"link": check_link, "uneven": check_uneven, "bits": check_bits}
    parser.add_argument("check", choices=checks)
    parser.add_argument("--program", type=Path, default=BUILD / "lockstep")
    parser.add_argument("--turns", type=int, choices=range(1, 10), default=3)
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making network namespaces needs root")
    return 0 if checks[options.check](options.program.resolve(), options.turns) else 1


if __name__ == "__main__":
    sys.exit(main())
