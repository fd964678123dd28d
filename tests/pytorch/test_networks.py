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
from safetensors.torch import load_file

TOLERANCE = 1e-4


class Networks(unittest.TestCase):
    def compare(self, name: str, micro_batch: int, *flags: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            program = Path(os.environ["LOCKSTEP_NETWORKS"]) / name
            words = ["--no-dropout", "--micro-batch", str(micro_batch), *flags]
            file = f"{folder}/record.safetensors"
            subprocess.run([program, networks.fetch(name), *words, "--record", file], check=True)
            ours = load_file(file)
        inputs, labels = ours["inputs"], ours["labels"]
        network = networks.load(name, dropout=False)

        def logits() -> torch.Tensor:
            network.model.eval()
            with torch.no_grad():
                values = network.logits(inputs)
            network.model.train()
            return values

        theirs = {"logits": logits()}
        theirs["losses"] = torch.tensor(
            [network.step(inputs, labels, micro_batch) for _ in range(5)]
        )
        theirs["evaluation"] = torch.nn.functional.cross_entropy(logits(), labels)
        gaps = {key: (ours[key] - value).abs().max().item() for key, value in theirs.items()}
        print(f"{name}, micro-batches of {micro_batch}: the largest differences are {gaps}")
        self.assertLess(max(gaps.values()), TOLERANCE, gaps)
        self.assertGreater(theirs["losses"][0] - theirs["losses"][-1], 1000 * TOLERANCE)

    def test_resnet(self) -> None:
        self.compare("resnet", 32)

    def test_resnet_at_stage_3_with_an_idle_rank(self) -> None:
        self.compare("resnet", 12, "--ranks", "2")

    def test_encoder(self) -> None:
        self.compare("encoder", 16)


if __name__ == "__main__":
    unittest.main()
