#!/usr/bin/env python3
"""Measure how the time of long conversations grows with their turns.

It times `tokenize` on one conversation as its turns double, with a tokenizer like Llama 2's, whose
tokens do not spell the text. Then it times a turn of `chat` before and after the model's context is
full. It writes a small random model to a temporary folder, and needs no package.
"""

import argparse
import json
import resource
import string
import subprocess
import tempfile
from pathlib import Path

POSITIONS = 2048
QUESTION = "when does the ferry leave"
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token }}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content | trim }} {{ eos_token }}{% endif %}{% endfor %}"
)


def write_model(folder: Path) -> None:
    special = ["<unk>", "<s>", "</s>"]
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.ascii_letters]
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    files = {
        "tokenizer.json": {
            "added_tokens": [{"id": vocabulary[t], "content": t, "special": True} for t in special],
            "normalizer": {"type": "Sequence", "normalizers": steps},
            "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
        },
        "tokenizer_config.json": {
            "bos_token": "<s>",
            "eos_token": "</s>",
            "chat_template": TEMPLATE,
        },
        "config.json": {
            "model_type": "llama",
            "vocab_size": len(tokens),
            "hidden_size": 128,
            "intermediate_size": 512,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "max_position_embeddings": POSITIONS,
        },
    }
    folder.mkdir()
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings))


def cpu_seconds(*words: object, typed: str = "") -> float:
    """The least of three runs."""

    def once() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [*map(str, words), "--threads", "1"]
        subprocess.run(command, input=typed.encode(), capture_output=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(3))


def write_conversation(path: Path, turns: int) -> Path:
    messages = [{"role": ("user", "assistant")[i % 2], "content": QUESTION} for i in range(turns)]
    path.write_text(json.dumps({"messages": messages}) + "\n")
    return path


def time_tokenize(program: str, folder: Path) -> None:
    print("turns  CPU seconds  against half as many (2 is linear, 4 quadratic)")
    previous = 0.0
    for turns in (400, 800, 1600, 3200):
        data = write_conversation(folder / "long.jsonl", turns)
        model = folder / "shape"
        seconds = cpu_seconds(program, "tokenize", "--model", model, "--data", data, "--json")
        print(f"{turns:5}  {seconds:11.3f}  " + (f"{seconds / previous:.2f}" if previous else ""))
        previous = seconds


def time_chat(program: str, folder: Path) -> None:
    data = write_conversation(folder / "short.jsonl", 2)
    model = folder / "model"
    words = ["train", "--model", folder / "shape", "--from-scratch", "--data", data, "--out", model]
    recipe = ["--steps", 1, "--val-fraction", 0]
    subprocess.run([program, *map(str, words + recipe)], capture_output=True, check=True)

    def seconds(turns: int) -> float:
        typed = f"{QUESTION}\n" * turns
        return cpu_seconds(program, "chat", "--model", model, "--tokens", 8, typed=typed)

    fitting = POSITIONS // 72  # An exchange has at most about so many tokens.
    start, filled, overflowed = seconds(0), seconds(fitting), seconds(5 * fitting)
    before, after = (filled - start) / fitting, (overflowed - filled) / (4 * fitting)
    print(f"A turn of chat takes {before * 1000:.0f} ms until the context is full, and then")
    print(f"{after * 1000:.0f} ms on average: {after / before:.2f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--program", default="build/lockstep")
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as scratch:
        write_model(Path(scratch, "shape"))
        time_tokenize(program, Path(scratch))
        time_chat(program, Path(scratch))


if __name__ == "__main__":
    main()
