#!/usr/bin/env python3
"""Times an epoch of LoRA on conversations, in Lockstep and in TRL's SFTTrainer.

Each file is JSON Lines with `messages`, whose last message is the only answer. Both train adapters
of rank 16 on every linear layer, with 8 conversations in a step, and take turns in new processes.
The times are of the training loops, without loading the model. Build the target lockstep_program
first. For TRL at its best, give a --python that preloads tcmalloc. It is tried in bf16 too, if
the CPU has instructions for that.
"""

import argparse
import json
import resource
import statistics
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from step import Rival, Run, peak_mib, take_turns
from workloads import BUILD, peer_types, summary_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 16
BATCH = 8
HEADER = f"{'':20}{'seconds':>9}{'best':>9}{'speed':>8}{'MiB':>9}"
TRL_OPTIONS = {
    "use_cpu": True,
    "gradient_checkpointing": False,  # TRL's default is slower.
    "report_to": "none",
    "save_strategy": "no",
}


def adapters() -> Any:
    import peft

    return peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")


def time_trainer(trainer: Any) -> Run:
    import transformers

    trainer.remove_callback(transformers.ProgressCallback)  # It would write to stdout.
    seconds = trainer.train().metrics["train_runtime"]
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak_resident_bytes": peak}


def epoch_in_trl(model: str, data: Path, bf16: bool) -> Run:
    import datasets
    import torch
    import transformers
    import trl

    records = []
    for line in data.read_text(encoding="utf-8").splitlines():
        *prompt, answer = json.loads(line)["messages"]
        records.append({"prompt": prompt, "completion": [answer]})
    with tempfile.TemporaryDirectory() as out:
        trainer = trl.SFTTrainer(
            model=transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32),
            train_dataset=datasets.Dataset.from_list(records),
            peft_config=adapters(),
            args=trl.SFTConfig(
                output_dir=out,
                num_train_epochs=1,
                per_device_train_batch_size=BATCH,
                learning_rate=2e-4,
                bf16=bf16,
                **TRL_OPTIONS,
            ),
        )
        return time_trainer(trainer)


def epoch_in_lockstep(model: str, data: Path, program: Path, flags: Sequence[str] = ()) -> Run:
    """Its "log" has a line for each step."""
    recipe = f"--lora {RANK} --batch {BATCH} --epochs 1 --val-fraction 0 --json".split()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        files: list[str | Path] = ["--model", model, "--data", data, "--out", out]
        run = summary_of([program, "train", *files, *recipe, *flags])
        lines = (out / "log.jsonl").read_text(encoding="utf-8").splitlines()
    log = [json.loads(line) for line in lines]
    return {**run, "seconds": sum(line["ms"] for line in log) / 1000, "log": log}


def rivals_on(data: Path, python: str, model: str = MODEL) -> dict[str, Rival]:
    in_trl = [python, "-B", __file__, str(data), "--trl-only", "--model", model]
    return {
        **{
            f"TRL, {name}": partial(summary_of, in_trl + flags)
            for name, flags in peer_types().items()
        },
        "Lockstep": partial(epoch_in_lockstep, model, data, BUILD / "lockstep"),
    }


def compare(rivals: dict[str, Rival], repeats: int) -> dict[str, list[Run]]:
    results = take_turns(rivals, repeats)
    times = {name: [run["seconds"] for run in runs] for name, runs in results.items()}
    fastest_peer = min(statistics.median(times[name]) for name in times if name.startswith("TRL"))
    for name, runs in results.items():
        median = statistics.median(times[name])
        speed = fastest_peer / median
        print(f"  {name:18}{median:9.1f}{min(times[name]):9.1f}{speed:7.2f}x{peak_mib(runs):9.0f}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--python", default=sys.executable, help="has TRL and PEFT (this one)")
    parser.add_argument("--bf16", action="store_true", help="with --trl-only, use autocast")
    parser.add_argument("--against", type=Path, metavar="PROGRAM", help="another build of lockstep")
    parser.add_argument("--trl-only", action="store_true", help="one epoch here, printed as JSON")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error(f"--repeats is {args.repeats}, but must be at least 1")
    if args.trl_only:
        print(json.dumps(epoch_in_trl(args.model, args.files[0], args.bf16)))
        return

    print(HEADER)
    for data in args.files:
        print(data, flush=True)
        rivals = rivals_on(data, args.python, args.model)
        if args.against:
            other = args.against.resolve()
            rivals["the other build"] = partial(epoch_in_lockstep, args.model, data, other)
        compare(rivals, args.repeats)


if __name__ == "__main__":
    main()
