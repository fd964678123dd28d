"""Times a fine-tuning step of examples/networks beside PyTorch's, both on every core.

Usage: python examples/networks/benchmark.py build/examples/networks [resnet] [encoder]

The two take turns. Each turn's first step is left out, and the figure is the median of the rest.
PyTorch has its fused optimizers, and the ResNet runs in both of its memory formats.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

sys.path.append(str(Path(__file__).parents[2] / "tests" / "pytorch"))
import networks  # noqa: E402


def time_ours(program: Path, steps: int, *flags: str) -> list[float]:
    words = [str(program), networks.fetch(program.name), "--steps", str(steps + 1), *flags]
    output = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [float(seconds) for seconds in re.findall(r"([\d.]+) s$", output, re.MULTILINE)][1:]


def time_theirs(network: networks.Network, x: Tensor, y: Tensor, steps: int) -> list[float]:
    seconds = []
    for _ in range(steps + 1):
        start = time.perf_counter()
        network.step(x, y, len(y))
        seconds.append(time.perf_counter() - start)
    return seconds[1:]


def compare(program: Path, turns: int, steps: int, padding: bool) -> None:
    layouts = {"PyTorch": torch.contiguous_format}
    if program.name == "resnet":
        layouts["PyTorch, channels last"] = torch.channels_last
    rivals = {label: networks.load(program.name, dropout=True) for label in layouts}
    seconds: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/batch.safetensors"
        for turn in range(turns):
            flags = [] if padding else ["--no-padding"]
            flags += ["--record", file] if turn == 0 else []
            seconds["Lockstep"] += time_ours(program, steps, *flags)
            batch = load_file(file)
            for label, layout in layouts.items():
                if layout != torch.contiguous_format:
                    rivals[label].model.to(memory_format=layout)
                inputs = batch["inputs"].contiguous(memory_format=layout)
                seconds[label] += time_theirs(rivals[label], inputs, batch["labels"], steps)
    ours = statistics.median(seconds["Lockstep"])
    for label, samples in seconds.items():
        median = statistics.median(samples)
        spread = f"{min(samples) * 1000:.0f} to {max(samples) * 1000:.0f}"
        ratio = f"{median / ours:.2f}x Lockstep's time"
        print(f"{program.name}, {label}: {median * 1000:.0f} ms ({spread}), {ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the two programs")
    parser.add_argument("names", nargs="*", default=list(networks.REPOSITORIES))
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4, help="timed in each turn")
    parser.add_argument("--no-padding", action="store_true", help="sequences of one length")
    arguments = parser.parse_args()
    for name in arguments.names:
        compare(arguments.folder / name, arguments.turns, arguments.steps, not arguments.no_padding)


if __name__ == "__main__":
    main()
