"""Times a workload's training step in PyTorch on two cores, and prints one JSON object.

A step is forward, backward, clipping and fused AdamW. `single` is one process with two threads;
`ddp` and `fsdp2` are two processes of one thread over Gloo; `lora` is `single` with PEFT's adapters
of rank 16 on every linear layer of the blocks. `--bf16` runs under autocast, and holds a frozen
base in bf16 too.
"""

import argparse
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from itertools import pairwise

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from workloads import FINE_TUNES, GRANITE, WORKLOADS, Workload

CORES = 2
PRETRAINED = FINE_TUNES | {"granite": GRANITE}
ONE_PROCESS = ("single", "lora")


class Layer(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        width = workload.width
        self.head_width = width // workload.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, stream: Tensor) -> Tensor:
        batch, length, _ = stream.shape
        by_head = [
            third.view(batch, length, -1, self.head_width).transpose(1, 2)
            for third in self.project(stream).chunk(3, dim=2)
        ]
        attended = functional.scaled_dot_product_attention(*by_head, is_causal=True)
        stream = stream + self.mix(attended.transpose(1, 2).reshape(stream.shape))
        return stream + self.mlp(stream)


class Model(nn.Module):
    """GPT-2 with a tied head. It returns the loss."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.words = nn.Embedding(workload.vocabulary, workload.width)
        self.places = nn.Embedding(workload.positions, workload.width)
        self.layers = nn.ModuleList(Layer(workload) for _ in range(workload.layers))
        self.last_norm = nn.LayerNorm(workload.width)
        for table in (self.words, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        stream = self.words(inputs) + self.places(torch.arange(inputs.size(1)))
        for layer in self.layers:
            stream = layer(stream)
        logits = self.last_norm(stream).flatten(0, 1) @ self.words.weight.T
        return functional.cross_entropy(logits, targets.flatten())


class Pretrained(nn.Module):
    """A model of transformers. It returns the loss."""

    def __init__(self, workload: Workload, lora: bool, bf16: bool) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        dtype = torch.bfloat16 if lora and bf16 else torch.float32
        self.model = AutoModelForCausalLM.from_pretrained(workload.preset, dtype=dtype)
        if lora:
            from peft import LoraConfig, get_peft_model

            adapters = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
            self.model = get_peft_model(self.model, adapters)
        self.train()

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        loss: Tensor = self.model(inputs, labels=targets, use_cache=False).loss
        return loss


def parallel(model: Model, mode: str) -> nn.Module:
    if mode == "ddp":
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if mode == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        mesh = distributed.init_device_mesh("cpu", (CORES,))
        for layer in model.layers:
            fully_shard(layer, mesh=mesh)
        fully_shard(model, mesh=mesh)
    return model


def median_step_seconds(workload: Workload, mode: str, bf16: bool, world: int) -> float:
    model: nn.Module
    if workload in PRETRAINED.values():
        model = Pretrained(workload, mode == "lora", bf16)
    else:
        model = parallel(Model(workload), mode)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    ends = []
    for _ in range(workload.steps + 2):
        tokens = torch.randint(workload.vocabulary, (2, workload.batch // world, workload.context))
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = model(*tokens)
        loss.backward()
        nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        ends.append(time.perf_counter())
    return statistics.median(end - start for start, end in pairwise(ends[1:]))


def train(rank: int, workload: Workload, mode: str, bf16: bool, store: str) -> None:
    world = 1 if mode in ONE_PROCESS else CORES
    torch.set_num_threads(CORES // world)
    distributed.init_process_group(
        "gloo", store=distributed.FileStore(store, world), rank=rank, world_size=world
    )
    seconds = median_step_seconds(workload, mode, bf16, world)
    resident = torch.tensor(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    distributed.all_reduce(resident)
    distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps({"step_ms": 1000 * seconds, "peak_resident_bytes": resident.item()}))
    if world > 1:  # Gloo's threads may abort a process in which Python is shutting down.
        sys.stdout.flush()
        os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS | PRETRAINED)
    parser.add_argument("mode", choices=[*ONE_PROCESS, "ddp", "fsdp2"])
    parser.add_argument("--bf16", action="store_true")
    arguments = parser.parse_args()
    if arguments.workload in PRETRAINED and arguments.mode not in ONE_PROCESS:
        parser.error("a pretrained model is timed only in the modes single and lora")
    if arguments.workload in WORKLOADS and arguments.mode == "lora":
        parser.error("the mode lora needs a pretrained model")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        workload = (WORKLOADS | PRETRAINED)[arguments.workload]
        task = (workload, arguments.mode, arguments.bf16, os.path.join(folder, "store"))
        if arguments.mode in ONE_PROCESS:
            train(0, *task)
        else:
            torch.multiprocessing.spawn(train, task, nprocs=CORES)


if __name__ == "__main__":
    main()
