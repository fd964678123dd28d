#!/usr/bin/env python3
"""Prints the CPU seconds that tutorials take to compile, header-only and with lockstep::compiled.

Machines differ, so each time is also scaled to one on which a file with only Eigen and the usual
standard headers takes 2 seconds. That file is compiled before and after each tutorial.
"""

import argparse
import os
import resource
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TUTORIALS = ("03_ddp", "09_fine_tune")
COMPILER = os.environ.get("CXX", "g++")
REFERENCE_SECONDS = 2
REFERENCE_HEADERS = """
    Eigen/Core algorithm array atomic chrono cmath condition_variable deque filesystem fstream
    functional future list map memory mutex numeric optional set span sstream string thread
    unordered_map unordered_set vector
"""


def cpu_seconds(command: list[str | Path]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime - before.ru_utime + after.ru_stime - before.ru_stime


def compiler_version() -> str:
    return subprocess.check_output([COMPILER, "--version"], text=True).splitlines()[0]


def measure(tutorials: Sequence[str], root: Path = ROOT) -> Iterator[tuple[str, str, float, float]]:
    """Yields a tutorial, the form of the library, its seconds, and those seconds scaled."""
    flags = shlex.split(os.environ.get("CXXFLAGS", "-isystem /usr/include/eigen3"))
    flags += ["-std=c++20", "-O2", "-pthread", f"-I{root / 'include'}", "-c"]
    with tempfile.TemporaryDirectory() as folder:
        command: list[str | Path] = [COMPILER, *flags, "-o", Path(folder, "unit.o")]
        reference = Path(folder, "reference.cpp")
        reference.write_text("".join(f"#include <{name}>\n" for name in REFERENCE_HEADERS.split()))
        after = cpu_seconds([*command, reference])
        for tutorial in tutorials:
            source = root / "examples" / f"{tutorial}.cpp"
            for library, extra in (("header-only", []), ("compiled", ["-DLOCKSTEP_COMPILED"])):
                before = after
                seconds = cpu_seconds([*command, *extra, source])
                after = cpu_seconds([*command, reference])
                scale = REFERENCE_SECONDS / statistics.mean([before, after])
                yield tutorial, library, seconds, seconds * scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tutorials", nargs="*", default=TUTORIALS)
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout to measure")
    arguments = parser.parse_args()

    print(f"{compiler_version()}\n{'tutorial':<18}{'library':<14}{'seconds':>8}{'scaled':>8}")
    for tutorial, library, seconds, scaled in measure(arguments.tutorials, arguments.root):
        print(f"{tutorial:<18}{library:<14}{seconds:>8.1f}{scaled:>8.1f}", flush=True)


if __name__ == "__main__":
    main()
