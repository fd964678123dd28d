"""Writes a Hugging Face folder with random bf16 weights in the shape of a large Llama."""

import json
import math
import random
import struct
from dataclasses import dataclass
from pathlib import Path

VOCABULARY = 128256
HEADS = 32
KEY_VALUE_HEADS = 8


@dataclass(frozen=True)
class Llama:
    width: int
    inner: int
    layers: int
    tied_head: bool

    def shapes(self) -> dict[str, list[int]]:
        keys = self.width // HEADS * KEY_VALUE_HEADS
        block = {
            "input_layernorm": [self.width],
            "self_attn.q_proj": [self.width, self.width],
            "self_attn.k_proj": [keys, self.width],
            "self_attn.v_proj": [keys, self.width],
            "self_attn.o_proj": [self.width, self.width],
            "post_attention_layernorm": [self.width],
            "mlp.gate_proj": [self.inner, self.width],
            "mlp.up_proj": [self.inner, self.width],
            "mlp.down_proj": [self.width, self.inner],
        }
        shapes = {"model.embed_tokens": [VOCABULARY, self.width], "model.norm": [self.width]}
        for layer in range(self.layers):
            shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
        if not self.tied_head:
            shapes["lm_head"] = [VOCABULARY, self.width]
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def save(self, folder: Path) -> None:
        """The matrices repeat one run of normal values, whose length divides no row's."""
        folder.mkdir()
        config = {
            "model_type": "llama",
            "vocab_size": VOCABULARY,
            "hidden_size": self.width,
            "intermediate_size": self.inner,
            "num_hidden_layers": self.layers,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KEY_VALUE_HEADS,
            "tie_word_embeddings": self.tied_head,
        }
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")

        header = {}
        end = 0
        for name, shape in self.shapes().items():
            begin, end = end, end + 2 * math.prod(shape)
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
        text = json.dumps(header).encode()
        draw = random.Random(0)
        noise = b"".join(bf16(draw.gauss(0, 0.02)) for _ in range(500_009))
        with (folder / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for shape in self.shapes().values():
                run = noise if len(shape) == 2 else bf16(1) * self.width
                whole, rest = divmod(2 * math.prod(shape), len(run))
                file.writelines([run] * whole + [run[:rest]])


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


LLAMA_1B = Llama(width=2048, inner=8192, layers=16, tied_head=True)
LLAMA_8B = Llama(width=4096, inner=14336, layers=32, tied_head=False)
