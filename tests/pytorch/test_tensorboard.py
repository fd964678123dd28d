"""TensorBoard's own reader must find in a run's folder what the log has, and nothing else.

The environment variable LOCKSTEP names the program.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
import unittest
from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TESTS = Path(__file__).parents[1]
TINY = ["--layers", "1", "--heads", "1", "--width", "8", "--context", "8", "--batch", "2"]


class TensorBoardTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.out = self.folder / "run"
        text = "".join(f"{number} squared is {number**2}.\n" for number in range(200))
        (self.folder / "text.txt").write_text(text[:2000], encoding="utf-8")

    def command(self, *flags: str) -> list[str]:
        return [os.environ["LOCKSTEP"], "train", "--data", "text.txt", "--out", "run", *flags]

    def train(self, *flags: str) -> None:
        done = subprocess.run(
            self.command(*flags), cwd=self.folder, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stderr)

    def check(self, steps: int) -> None:
        expected = defaultdict(list)
        for text in (self.out / "log.jsonl").read_text(encoding="utf-8").splitlines():
            line = json.loads(text)
            for key, value in line.items():
                if key != "step" and isinstance(value, int | float):
                    expected[key].append((line["step"], float(np.float32(value))))
        self.assertEqual([step for step, _ in expected["loss"]], list(range(1, steps + 1)))
        self.assertLessEqual({"val_loss", "lr"}, set(expected))

        reader = EventAccumulator(str(self.out), {"scalars": 0}, purge_orphaned_data=False).Reload()
        found = {tag: reader.Scalars(tag) for tag in reader.Tags()["scalars"]}
        self.assertEqual(
            {tag: [(each.step, each.value) for each in found[tag]] for tag in found}, expected
        )
        self.assertAlmostEqual(found["loss"][0].wall_time, time.time(), delta=3600)
        (events,) = self.out.rglob("*tfevents*")
        record = json.loads((self.out / "lockstep-run.json").read_bytes())
        self.assertIn(f"-  {events.name}", record["files"])

    def test_a_run_that_is_stopped_resumed_and_overwritten(self) -> None:
        self.train(*TINY, "--steps", "200", "--stop-after", "3", "--precision", "fp16")
        self.check(3)
        self.train("--resume")
        self.check(200)
        self.train(*TINY, "--steps", "4", "--save-every", "2", "--overwrite")
        self.check(4)

    def test_steps_that_a_kill_loses_are_dropped(self) -> None:
        self.train(*TINY, "--steps", "1000000", "--stop-after", "2")
        with subprocess.Popen(
            self.command("--resume"), cwd=self.folder, stderr=subprocess.DEVNULL
        ) as run:
            while run.poll() is None and (self.out / "log.jsonl").read_bytes().count(b"\n") < 20:
                time.sleep(0.001)
            run.kill()
        self.assertEqual(run.returncode, -9)
        self.train("--resume", "--stop-after", "5")
        self.check(5)

    def test_a_run_of_an_earlier_release_gains_its_whole_history(self) -> None:
        shutil.copytree(TESTS / "trainer/fixtures/run_0.1", self.out)
        self.train("--resume")
        self.check(6)


if __name__ == "__main__":
    unittest.main()
