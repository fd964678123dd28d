#!/usr/bin/env python3
"""Loses machines during `lockstep train --hosts`, in seeded trials. It needs root.

Three network namespaces stand for machines. Only the first sees the model, the data and --out,
and each has a cache of its own. A trial waits for a random moment of the run, and then harms one:

  kill     SIGKILL to its lockstep process
  crash    SIGKILL to all of its processes, and its link goes down
  freeze   SIGSTOP to all of its processes, and it answers no login
  cut      its link goes down
  first    SIGKILL to the first machine's worker or supervisor, after which --resume is run

Half of the machines come back. A trial passes if it ends with the weights and the log of a run
without --hosts.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SUBNET = "192.0.2"  # Reserved for examples, and seen only inside the namespaces.
MACHINES = (1, 2, 3)
FAULTS = ("kill", "crash", "freeze", "cut")
BASE = "train --data data --layers 2 --width 64 --steps 2 --out base"
RUN = (
    "train --model base --data data --steps 120 --context 16 --batch 6 --micro-batch 1 "
    "--dropout 0.1"
)
LAYOUTS = ("--zero 0", "--zero 1", "--zero 2", "--zero 3", "--pipeline 3")

# What mpirun takes for ssh. An empty file system covers the first machine's files.
AGENT = """#!/bin/sh
number=${{1##*.}}
shift
[ ! -e {scratch}/down-$number ] || exec sleep 600
cd /
exec ip netns exec {prefix}-$number unshare --uts --mount sh -c "hostname host-$number
  mount -t tmpfs none {scratch}/first; export HOME={scratch}/home-$number; $*"
"""


def namespace(number: int | str) -> str:
    return f"lockstep-{os.getpid()}-{number}"


def ip(arguments: str) -> str:
    return subprocess.check_output(["ip", *arguments.split()], text=True)


def signal_machine(number: int, which: signal.Signals, start: str = "") -> bool:
    """Signals the machine's processes whose command line has that `start`, if there are any."""
    found = False
    for pid in ip(f"netns pids {namespace(number)}").split():
        with suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/cmdline").read_text().startswith(start):
                os.kill(int(pid), which)
                found = True
    return found


@contextmanager
def network() -> Iterator[None]:
    """The machines on one switch."""
    switch = namespace("switch")
    with ExitStack() as stack:
        for name in (switch, *map(namespace, MACHINES)):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {switch} link add hub up type bridge")
        for number in MACHINES:
            name = namespace(number)
            stack.callback(signal_machine, number, signal.SIGKILL)
            ip(f"link add wire netns {name} type veth peer name port{number} netns {switch}")
            ip(f"-n {switch} link set port{number} master hub up")
            ip(f"-n {name} address add {SUBNET}.{number}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield


class Cluster:
    def __init__(self, program: Path, scratch: Path, timeout: float, flags: str) -> None:
        self.program = program
        self.scratch = scratch
        self.files = scratch / "first"
        self.timeout = timeout
        self.flags = f"{flags} --threads 1"
        shutil.copytree(ROOT / "docs", self.files / "data")
        for arguments in (BASE, f"{RUN} {flags} --out whole"):
            command = [str(program), *arguments.split()]
            subprocess.run(command, cwd=self.files, check=True, capture_output=True)
        agent = scratch / "agent"
        agent.write_text(AGENT.format(scratch=scratch, prefix=namespace("")[:-1]))
        agent.chmod(0o755)

    def start(self, arguments: str) -> subprocess.Popen[bytes]:
        hosts = ",".join(f"{SUBNET}.{number}" for number in MACHINES)
        flags = f"{arguments} {self.flags} --hosts {hosts} --timeout {self.timeout} --out run"
        environment = os.environ | {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_plm_rsh_agent": str(self.scratch / "agent"),
        }
        environment.pop("XDG_CACHE_HOME", None)
        with (self.scratch / "output").open("a") as output:
            return subprocess.Popen(
                ["ip", "netns", "exec", namespace(1), str(self.program), *flags.split()],
                cwd=self.files,
                env=environment,
                stdout=output,
                stderr=output,
            )

    def set_down(self, number: int, down: bool, link: bool = True) -> None:
        marker = self.scratch / f"down-{number}"
        marker.touch() if down else marker.unlink(missing_ok=True)
        if link:
            ip(f"-n {namespace('switch')} link set port{number} {'down' if down else 'up'}")

    def reset(self) -> None:
        shutil.rmtree(self.files / "run", ignore_errors=True)
        (self.scratch / "output").write_text("")
        for number in MACHINES:
            signal_machine(number, signal.SIGKILL)
            self.set_down(number, False)
            shutil.rmtree(self.scratch / f"home-{number}", ignore_errors=True)

    def result(self, run: str) -> tuple[bytes, list[object]]:
        lines = (self.files / run / "log.jsonl").read_text().splitlines()
        log: list[object] = [json.loads(line) | {"ms": 0} for line in lines]
        return (self.files / run / "model.safetensors").read_bytes(), log

    def ends_well(self, job: subprocess.Popen[bytes]) -> bool:
        try:
            return job.wait(300) == 0 and self.result("run") == self.result("whole")
        except subprocess.TimeoutExpired:
            job.kill()
            return False


def await_moment(cluster: Cluster, job: subprocess.Popen[bytes], draw: random.Random) -> str:
    """A third of the moments are before the first step, and a sixth are after the last."""
    step = draw.choice([0, 0, 120, *(draw.randrange(1, 120) for _ in range(3))])
    if step == 0:
        delay = draw.uniform(0, 1.5)
        time.sleep(delay)
        return f"{delay:.2f} s into the start"
    log = cluster.files / "run/log.jsonl"
    while job.poll() is None and not (log.exists() and f'{{"step":{step},' in log.read_text()):
        time.sleep(0.002)
    return f"after step {step}"


def trial(cluster: Cluster, seed: int, fault: str) -> bool:
    draw = random.Random(seed)
    number = draw.choice(MACHINES[1:])
    arguments = (
        f"{RUN} {draw.choice(LAYOUTS)} {draw.choice(['', '--save-every 1', '--save-every 7'])}"
    )
    worker = f"{cluster.program}\0--worker"
    cluster.reset()
    started = time.monotonic()
    job = cluster.start(arguments)
    moment = await_moment(cluster, job, draw)
    if fault == "first":
        if draw.random() < 0.5 or not signal_machine(1, signal.SIGKILL, worker):
            job.kill()
        job.wait(60)
        job = cluster.start(f"{arguments} --resume")
    elif fault == "kill":
        while not signal_machine(number, signal.SIGKILL, worker):
            if job.poll() is not None:
                break
    else:
        cluster.set_down(number, True, link=fault != "freeze")
        if fault != "cut":
            signal_machine(number, signal.SIGKILL if fault == "crash" else signal.SIGSTOP)
        if draw.random() < 0.5:
            with suppress(subprocess.TimeoutExpired):
                job.wait(min(cluster.timeout / 2, 20) + draw.uniform(2, 8))
            cluster.set_down(number, False)
            signal_machine(number, signal.SIGCONT)
    passed = cluster.ends_well(job)
    output = (cluster.scratch / "output").read_text()
    print(
        f"{'ok' if passed else 'FAILED'}  seed {seed}: {fault} {moment},",
        f"{arguments.removeprefix(RUN).strip()}; {output.count('Starting again')} restarts,",
        f"{output.count(' is back')} returns, {time.monotonic() - started:.0f} s",
        flush=True,
    )
    if not passed:
        print(output)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--program", type=Path, default=ROOT / "build/lockstep")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--fault", choices=[*FAULTS, "first"], help="all but `first`, in turn")
    parser.add_argument("--timeout", type=float, default=8, help="the program's; its own is 600")
    parser.add_argument("--flags", default="", help="more for every run, such as '--islands 3'")
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making network namespaces needs root")
    seeds = range(options.seed, options.seed + options.trials)
    with tempfile.TemporaryDirectory() as scratch, network():
        cluster = Cluster(options.program.resolve(), Path(scratch), options.timeout, options.flags)
        passed = sum(
            trial(cluster, seed, options.fault or FAULTS[seed % len(FAULTS)]) for seed in seeds
        )
    print(f"{passed} of {len(seeds)} trials passed.")
    return 0 if passed == len(seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
