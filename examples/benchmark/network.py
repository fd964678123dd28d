#!/usr/bin/env python3
"""Trains on MPI over TCP between two network namespaces, joined by a veth pair. It needs root.

The link is slowed until communication takes about as long as computing. The script fails unless
overlap hides half of that, and the planner's efficiency is within 10 points of the measured one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from workloads import WORKLOADS, lockstep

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
            f"ip netns exec {first} taskset -c {cores[0]} mpirun -n 2 --host {','.join(HOSTS)} "
            f"--bind-to none --mca plm_rsh_agent {agent} --mca pml ob1 --mca btl self,tcp "
            "--mca btl_tcp_if_include wire --mca oob_tcp_if_include wire"
        ).split()


def limit_link(bytes_per_second: float) -> None:
    for namespace in HOSTS.values():
        run(
            f"tc -n {namespace} qdisc add dev wire root tbf rate {bytes_per_second:.0f}bps "
            "burst 128k latency 200ms"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zero", type=int, choices=range(4), default=2)
    stage = parser.parse_args().zero
    if os.geteuid() != 0:
        parser.error("making network namespaces needs root")
    flags = f"{WORKLOADS['small'].flags()} --micro-batch 4 --backend mpi --zero {stage}"

    with two_machines() as mpirun:
        fast = lockstep(f"train {flags} --no-overlap", mpirun)
        compute = fast["step_ms"] / 1000
        sent = max(rank["sent"] for rank in fast["ranks"])
        limit_link(sent / compute)
        serial = lockstep(f"train {flags} --no-overlap", mpirun)["step_ms"] / 1000
        overlapped = lockstep(f"train {flags}", mpirun)["step_ms"] / 1000
    link = f"--bandwidth {sent / compute:.0f} --compute-seconds {compute}"
    planned = lockstep(f"plan {flags} --world 2 {link}")["efficiency"]

    hidden = (serial - overlapped) / (serial - compute)
    print(f"Stage {stage} sends {sent / 1e6:.1f} MB a step. Unslowed, it takes {compute:.3f} s.")
    print(f"At {sent / compute / 1e6:.1f} MB/s: {serial:.3f} s, or {overlapped:.3f} s overlapped.")
    print(f"Overlap hides {hidden:.0%} of the communication.")
    print(f"Efficiency without overlap: {compute / serial:.1%} measured, {planned:.1%} planned.")
    return 0 if hidden >= 0.5 and abs(compute / serial - planned) <= 0.1 else 1


if __name__ == "__main__":
    sys.exit(main())
