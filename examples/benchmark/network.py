#!/usr/bin/env python3
"""Trains on MPI over TCP between two network namespaces, joined by a veth pair. It needs root.

The link is slowed until ZeRO's communication takes about as long as its computing. A check fails
unless:

  overlap   overlap hides half of that, and the planner's efficiency is within 10 points
  pipeline  a pipeline of two keeps 80% of the speed that ZeRO has on the fast link
  bubble    on two threads, which needs no root, the pipeline's idle share of M micro-batches is
            within five points of (P - 1) / (M + P - 1)
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from workloads import BUILD, WORKLOADS, lockstep

SMALL = WORKLOADS["small"]
SUBNET = "192.0.2"  # Reserved for examples, and seen only inside the namespaces.
HOSTS = {f"{SUBNET}.{number}": f"lockstep-{os.getpid()}-{number}" for number in (1, 2)}

# What mpirun takes for ssh. Each "machine" has a name, a network and one core of its own.
AGENT = """#!/bin/sh
number=${{1##*.}}
shift
exec ip netns exec lockstep-{pid}-$number unshare --uts \\
  taskset -c $(echo {cores} | cut -d ' ' -f "$number") sh -c "hostname host-$number; $*"
"""


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


@contextmanager
def two_machines() -> Iterator[list[str]]:
    """Yields the mpirun command that starts one process on each."""
    first, second = HOSTS.values()
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    with ExitStack() as stack:
        for namespace in HOSTS.values():
            run(f"ip netns add {namespace}")
            stack.callback(run, f"ip netns delete {namespace}")
        run(f"ip link add wire netns {first} type veth peer name wire netns {second}")
        for address, namespace in HOSTS.items():
            run(f"ip -n {namespace} address add {address}/24 dev wire")
            run(f"ip -n {namespace} link set wire up")
            run(f"ip -n {namespace} link set lo up")
        agent = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "agent"
        agent.write_text(AGENT.format(pid=os.getpid(), cores=f"{cores[0]} {cores[-1]}"))
        agent.chmod(0o755)
        yield (
            f"ip netns exec {first} taskset -c {cores[0]} env XDG_CACHE_HOME={agent.parent} "
            f"OMPI_MCA_plm_rsh_agent={agent} OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp "
            "OMPI_MCA_btl_tcp_if_include=wire OMPI_MCA_oob_tcp_if_include=wire "
            f"mpirun -n 2 --host {','.join(HOSTS)} --bind-to none"
        ).split()


@contextmanager
def slow_link(bytes_per_second: float) -> Iterator[None]:
    with ExitStack() as stack:
        for namespace in HOSTS.values():
            run(
                f"tc -n {namespace} qdisc add dev wire root tbf rate {bytes_per_second:.0f}bps "
                "burst 128k latency 200ms"
            )
            stack.callback(run, f"tc -n {namespace} qdisc delete dev wire root")
        yield


def most_sent(summary: dict[str, Any]) -> int:
    return int(max(rank["sent"] for rank in summary["ranks"]))


def check_overlap(program: Path, stage: int) -> bool:
    flags = f"{SMALL.flags()} --micro-batch 4 --backend mpi --zero {stage}"
    with two_machines() as mpirun:
        fast = lockstep(f"train {flags} --no-overlap", mpirun, program)
        compute = fast["step_ms"] / 1000
        sent = most_sent(fast)
        with slow_link(sent / compute):
            serial = lockstep(f"train {flags} --no-overlap", mpirun, program)["step_ms"] / 1000
            overlapped = lockstep(f"train {flags}", mpirun, program)["step_ms"] / 1000
    link = f"--bandwidth {sent / compute:.0f} --compute-seconds {compute}"
    planned = lockstep(f"plan {flags} --world 2 {link}", program=program)["efficiency"]

    hidden = (serial - overlapped) / (serial - compute)
    print(f"Stage {stage} sends {sent / 1e6:.1f} MB a step. Unslowed, it takes {compute:.3f} s.")
    print(f"At {sent / compute / 1e6:.1f} MB/s: {serial:.3f} s, or {overlapped:.3f} s overlapped.")
    print(f"Overlap hides {hidden:.0%} of the communication.")
    print(f"Efficiency without overlap: {compute / serial:.1%} measured, {planned:.1%} planned.")
    return bool(hidden >= 0.5 and abs(compute / serial - planned) <= 0.1)


def check_pipeline(program: Path, stage: int, turns: int) -> bool:
    """Each turn sets the link from its own fast run, since the machine's speed drifts."""
    zero = f"train {SMALL.flags()} --backend mpi --micro-batch 4 --zero {stage}"
    pipeline = f"train {SMALL.flags()} --backend mpi --micro-batch 1 --pipeline 2"
    slow_runs = {f"stage {stage}": zero, "the pipeline": pipeline}
    kept: dict[str, list[float]] = {name: [] for name in slow_runs}
    with two_machines() as mpirun:
        for _ in range(turns):
            fast = lockstep(f"{zero} --no-overlap", mpirun, program)
            rate = most_sent(fast) / fast["step_ms"] * 1000
            print(f"Unslowed, stage {stage}: {fast['step_ms']:.0f} ms. At {rate / 1e6:.1f} MB/s:")
            with slow_link(rate):
                for name, arguments in slow_runs.items():
                    slow = lockstep(arguments, mpirun, program)
                    kept[name].append(fast["step_ms"] / slow["step_ms"])
                    sent = most_sent(slow) / 1e6
                    print(f"  {name}: {slow['step_ms']:.0f} ms, {sent:.1f} MB a step", flush=True)
    for name, shares in kept.items():
        spread = f"{min(shares):.0%} to {max(shares):.0%}"
        print(f"On the slow link {name} keeps {median(shares):.0%} of the speed ({spread}).")
    return median(kept["the pipeline"]) >= 0.8


def measured_bubble(program: Path, stages: int, micro_batches: int) -> float:
    """The stages' idle share from a step's first pass to its last, as the median of the steps."""
    workload = replace(SMALL, batch=micro_batches, steps=7)
    layout = f"--micro-batch 1 --world {stages} --pipeline {stages} --threads 1"
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        lockstep(f"train {workload.flags()} {layout} --trace {trace}", program=program)
        events = [event for event in json.loads(trace.read_text())["traceEvents"] if "dur" in event]
    shares = []
    for number in range(3, workload.steps + 3):
        steps = {event["pid"]: event for event in events if event["name"] == f"step {number}"}
        inside = [
            event
            for event in events
            if 0 <= event["ts"] - steps[event["pid"]]["ts"] < steps[event["pid"]]["dur"]
        ]
        passes = [event for event in inside if event["name"] in ("forward", "backward")]
        if len(passes) != 2 * stages * micro_batches:
            raise SystemExit(f"the trace has {len(passes)} passes in step {number}")
        # A forward pass begins by waiting for its input. A backward pass has waited beforehand.
        waits = [event for event in inside if event["name"].startswith("receive the activations")]
        busy = sum(event["dur"] for event in passes) - sum(event["dur"] for event in waits)
        start = min(event["ts"] for event in passes if event["pid"] == 0)
        end = max(event["ts"] + event["dur"] for event in passes)
        shares.append(1 - busy / stages / (end - start))
    return float(median(shares))


def check_bubble(program: Path) -> bool:
    stages = 2
    gaps = []
    for micro_batches in (1, 2, 4, 8, 16):
        measured = measured_bubble(program, stages, micro_batches)
        ideal = (stages - 1) / (micro_batches + stages - 1)
        print(f"M = {micro_batches}: the bubble is {measured:.1%}, and the formula's {ideal:.1%}.")
        gaps.append(abs(measured - ideal))
    return max(gaps) <= 0.05


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    checks = ["overlap", "pipeline", "bubble"]
    parser.add_argument("check", nargs="?", choices=checks, default="overlap")
    parser.add_argument("--program", type=Path, default=BUILD / "lockstep")
    parser.add_argument("--zero", type=int, choices=range(4), default=2)
    parser.add_argument("--turns", type=int, choices=range(1, 10), default=3, help="of `pipeline`")
    options = parser.parse_args()
    program = options.program.resolve()
    if options.check == "bubble":
        passed = check_bubble(program)
    elif os.geteuid() != 0:
        parser.error("making network namespaces needs root")
    elif options.check == "pipeline":
        passed = check_pipeline(program, options.zero, options.turns)
    else:
        passed = check_overlap(program, options.zero)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
