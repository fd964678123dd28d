"""Compares examples/networks with PyTorch on published weights, which are fetched by name.

The environment variable LOCKSTEP_NETWORKS names the folder of the two programs.
"""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import networks
import torch
from precision import round_after_each_step
from safetensors.torch import load_file

TOLERANCE = 1e-4


class Networks(unittest.TestCase):
    def compare(self, name: str, micro_batch: int, lr: float, *flags: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            program = Path(os.environ["LOCKSTEP_NETWORKS"]) / name
            words = ["--no-dropout", "--micro-batch", str(micro_batch), "--lr", str(lr), *flags]
            file = f"{folder}/record.safetensors"
            subprocess.run([program, networks.fetch(name), *words, "--record", file], check=True)
            ours = load_file(file)
        inputs, labels = ours["inputs"], ours["labels"]
        if inputs.is_floating_point():
            inputs = inputs.double()
        network = networks.load(name, dropout=False)
        network.model.double()
        network.optimizer.param_groups[0]["lr"] = lr
        round_after_each_step(network.optimizer, ours["logits"].dtype)

        def logits() -> torch.Tensor:
            network.model.eval()
            with torch.no_grad():
                values = network.logits(inputs)
            network.model.train()
            return values

        theirs = {"logits": logits()}
        losses = [network.step(inputs, labels, micro_batch) for _ in range(5)]
        theirs["losses"] = torch.tensor(losses, dtype=torch.float64)
        theirs["evaluation"] = torch.nn.functional.cross_entropy(logits(), labels)
        gaps = {key: (ours[key] - value).abs().max().item() for key, value in theirs.items()}
        print(f"{name}, micro-batches of {micro_batch}: the largest differences are {gaps}")
        self.assertLess(max(gaps.values()), TOLERANCE, gaps)
        self.assertGreater(theirs["losses"][0] - theirs["losses"][-1], 1000 * TOLERANCE)

    def test_resnet(self) -> None:
        # Each step magnifies rounding. At a usual rate, PyTorch's own float32 soon drifts from its
        # float64 too, so the next test takes that rate in float64.
        self.compare("resnet", 32, 1e-6)

    def test_resnet_in_float64_at_stage_3_with_an_idle_rank(self) -> None:
        self.compare("resnet", 12, 1e-3, "--float64", "--ranks", "2")

    def test_encoder(self) -> None:
        self.compare("encoder", 16, 2e-5)


if __name__ == "__main__":
    unittest.main()
