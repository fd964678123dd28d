"""PyTorch's side of examples/networks: the two models, their optimizers and one step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor, nn

REPOSITORIES = {
    "resnet": "timm/resnet18.a1_in1k",
    "encoder": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}


def fetch(name: str) -> str:
    files = ["config.json", "model.safetensors"]
    return str(snapshot_download(REPOSITORIES[name], allow_patterns=files))


def convolution(inputs: int, outputs: int, size: int, stride: int) -> Any:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([convolution(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return branch.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        for number, width in enumerate([64, 128, 256, 512], 1):
            stage = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            self.add_module(f"layer{number}", stage)
        self.fc = nn.Linear(512, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


@dataclass
class Network:
    model: Any
    logits: Callable[[Tensor], Tensor]
    optimizer: Any

    def step(self, inputs: Tensor, labels: Tensor, micro_batch: int) -> float:
        self.optimizer.zero_grad()
        total = 0.0
        for x, y in zip(inputs.split(micro_batch), labels.split(micro_batch), strict=True):
            loss = F.cross_entropy(self.logits(x), y) * (len(y) / len(labels))
            loss.backward()
            total += loss.item()
        self.optimizer.step()
        return total


def load(name: str, dropout: bool) -> Network:
    """The published model, in training mode."""
    if name == "resnet":
        resnet = ResNet18()
        resnet.load_state_dict(load_file(f"{fetch(name)}/model.safetensors"))
        return Network(resnet, resnet, torch.optim.SGD(resnet.parameters(), 1e-3, 0.9, fused=True))

    from transformers import DistilBertForSequenceClassification  # It takes seconds to import.

    rates = [] if dropout else ["dropout", "attention_dropout", "seq_classif_dropout"]
    encoder = DistilBertForSequenceClassification.from_pretrained(
        fetch(name), **dict.fromkeys(rates, 0.0)
    ).train()
    optimizer = torch.optim.AdamW(encoder.parameters(), 2e-5, fused=True)
    return Network(encoder, lambda ids: encoder(ids, attention_mask=ids != 0).logits, optimizer)
