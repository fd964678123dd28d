#!/usr/bin/env python3
"""Shows that tests/dist fails when the library is wrong.

It copies the headers and plants faults in dist/ and parallel/: ten classic mistakes, and mechanical
mutations that negate each condition and drop each call. Every fault waits behind a switch, so the
suite is compiled once. It must fail under every mistake, and under 80% of the mutations.
"""

import argparse
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

SWITCH = """
#include <cstdlib>
inline bool planted(int fault) {
  static const int chosen = std::atoi(std::getenv("LOCKSTEP_FAULT"));
  return fault == chosen;
}
"""

# What goes wrong, where, the text that is right, and the text that is wrong if FAULT holds.
MISTAKES = [
    (
        "no initial broadcast",
        "detail/initial_weights.hpp",
        "group_.broadcast(recipes",
        "if (!FAULT) group_.broadcast(recipes",
    ),
    (
        "sum for mean",
        "detail/flat_gradients.ipp",
        "type_, to_mean(), mine",
        "type_, FAULT ? 1 : to_mean(), mine",
    ),
    (
        "only some parameters synchronised",
        "detail/flat_gradients.ipp",
        "copy : copies",
        "copy : FAULT && index > 0 ? copies.first(1) : copies",
    ),
    (
        "a rank starts from its neighbour's chunk",
        "detail/flat_weights.hpp",
        "layout_.chunks[rank_]",
        "layout_.chunks[FAULT ? (rank_ + 1) % layout_.chunks.size() : rank_]",
    ),
    (
        "reduce-scatter without dividing by the ranks",
        "detail/flat_gradients.ipp",
        "grad_factor = to_mean()",
        "grad_factor = FAULT ? 1 : to_mean()",
    ),
    (
        "no all-gather after the update",
        "detail/sharded_placement.ipp",
        "weights_.all_gather_weights(bucket.units",
        "if (!FAULT) weights_.all_gather_weights(bucket.units",
    ),
    (
        "stage 2 keeps full gradients",
        "detail/flat_gradients.ipp",
        "unreduced_->release()",
        "if (!FAULT || policy_.stage != 2) unreduced_->release()",
    ),
    (
        "stage 3 keeps full parameters",
        "detail/flat_weights.hpp",
        "unsharded_->release()",
        "if (!FAULT || policy_.stage != 3) unsharded_->release()",
    ),
    (
        "unflattening in the wrong order",
        "detail/flat_weights.ipp",
        "offset = segment.range.begin",
        "offset = FAULT ? layout_.size() - segment.range.end : segment.range.begin",
    ),
    (
        "the optimizer's settings dropped",
        "zero.hpp",
        "(Stage, model, ranks, options",
        "(Stage, model, ranks, FAULT ? Options{} : options",
    ),
]

MUTATIONS = [
    ("negate", r"^(\s*(?:\} else )?if \()((?!.* = )[^;]*)(\) \{.*)$", r"\1FAULT != bool(\2)\3"),
    ("drop", r"^( {4,})((?!fail\()[a-z][\w.\[\]>:-]*\(.*\);)(\s*//.*)?$", r"\1if (!FAULT) \2"),
]


@dataclass
class Fault:
    number: int
    name: str


def plant(library: Path) -> tuple[list[Fault], list[Fault]]:
    """Rewrites the headers of dist and parallel, and returns the mistakes and the mutations."""
    mutations: list[Fault] = []
    folder = library / "dist"
    for path in sorted([*folder.rglob("*.?pp"), *(library / "parallel").rglob("*.?pp")]):
        lines = path.read_text().splitlines()
        for index, line in enumerate(lines[1:], start=1):
            starts_statement = re.search(r"([;{}]|//.*|^)$", lines[index - 1])
            if not starts_statement or line.count("(") != line.count(")"):
                continue
            for verb, pattern, replacement in MUTATIONS:
                if re.match(pattern, line):
                    number = len(MISTAKES) + 1 + len(mutations)
                    lines[index] = re.sub(pattern, switched(replacement, number), line)
                    name = f"{path.name}:{index + 1}: {verb} {line.strip()}"
                    mutations.append(Fault(number, name))
        path.write_text("\n".join(lines))

    mistakes = []
    for number, (name, file, right, wrong) in enumerate(MISTAKES, start=1):
        text = (folder / file).read_text()
        if text.count(right) != 1:
            sys.exit(f"cannot plant '{name}': {file} does not have '{right}' exactly once")
        (folder / file).write_text(text.replace(right, switched(wrong, number)))
        mistakes.append(Fault(number, name))
    return mistakes, mutations


def switched(text: str, number: int) -> str:
    return text.replace("FAULT", f"planted({number})")


def build(work: Path) -> Path:
    sources = [ROOT / "tests/support/main.cpp", *sorted(ROOT.glob("tests/dist/*_test.cpp"))]
    includes = "".join(f'#include "{source}"\n' for source in sources)
    (work / "suite.cpp").write_text(SWITCH + includes)
    compiler = os.environ.get("CXX", "c++")
    flags = shlex.split(os.environ.get("CXXFLAGS", "-isystem /usr/include/eigen3"))
    flags += ["-std=c++20", "-Og", "-march=native", "-w", "-pthread"]
    flags += [f"-I{work / 'include'}", f"-I{ROOT / 'tests'}"]
    subprocess.run([compiler, *flags, work / "suite.cpp", "-o", work / "suite"], check=True)
    return work / "suite"


def fails(suite: Path, fault: int) -> bool:
    """A suite that runs into a rank's 60-second timeout fails too."""
    environment = {**os.environ, "LOCKSTEP_FAULT": str(fault), "TMPDIR": str(suite.parent)}
    try:
        ended = subprocess.run(
            [suite, "--abort"], env=environment, capture_output=True, timeout=120, check=False
        )
    except subprocess.TimeoutExpired:
        return True
    return ended.returncode != 0


def count_caught(suite: Path, faults: list[Fault], jobs: int) -> int:
    caught = 0
    with ThreadPoolExecutor(jobs) as pool:
        verdicts = pool.map(lambda fault: fails(suite, fault.number), faults)
        for fault, failed in zip(faults, verdicts, strict=True):
            print("caught  " if failed else "SURVIVED", fault.name, flush=True)
            caught += failed
    return caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="try only this many random mutations, or 0")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        shutil.copytree(ROOT / "include", work / "include")
        mistakes, mutations = plant(work / "include/lockstep")
        if arguments.sample is not None:
            mutations = random.Random(0).sample(mutations, min(arguments.sample, len(mutations)))
        suite = build(work)
        if fails(suite, 0):
            sys.exit("the suite fails with no fault planted")
        mistakes_caught = count_caught(suite, mistakes, arguments.jobs)
        mutations_caught = count_caught(suite, mutations, arguments.jobs)
    print(f"caught {mistakes_caught} of {len(mistakes)} mistakes")
    print(f"caught {mutations_caught} of {len(mutations)} mutations")
    return 0 if mistakes_caught == len(mistakes) and mutations_caught >= 0.8 * len(mutations) else 1


if __name__ == "__main__":
    sys.exit(main())
