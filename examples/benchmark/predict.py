#!/usr/bin/env python3
"""Times greedy answers to a file of conversations: `lockstep predict`, and its rivals.

The file is JSON Lines with `messages`: one system message that all share, or none, and then a
user's. The rivals are `lockstep chat` on one query after another, which keeps the system message in
its KV cache; transformers' batched `generate`; and llama.cpp's server. All compute in float32.
Lockstep's times include loading the model, and the others' do not. Build the target
lockstep_program first. For transformers at its best, give a --python that preloads tcmalloc. For
llama.cpp, build it for this CPU: conda-forge's package uses only SSE3.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from step import Rival, Run, take_turns
from workloads import BUILD, Table, lockstep, print_table, summary_of

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Work:
    data: Path
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokens: int = 32
    batch: int = 32  # Of transformers.

    def prompts(self) -> list[Messages]:
        lines = self.data.read_text(encoding="utf-8").splitlines()
        conversations = [json.loads(line)["messages"] for line in lines]
        return [[turn for turn in turns if turn["role"] != "assistant"] for turns in conversations]


def in_lockstep(work: Work, arguments: list[str], field: str, typed: str = "") -> Run:
    flags = ["--model", work.model, "--tokens", str(work.tokens), "--json"]
    start = time.perf_counter()
    ended = subprocess.run(
        [str(BUILD / "lockstep"), *arguments, *flags],
        input=typed,
        capture_output=True,
        text=True,
        check=False,
    )
    seconds = time.perf_counter() - start
    if ended.returncode != 0:
        raise SystemExit(ended.stderr)
    answers = [json.loads(line)[field] for line in ended.stdout.split("\n") if line]
    return {"seconds": seconds, "answers": answers}


def one_by_one(work: Work) -> Run:
    prompts = work.prompts()
    system = ["--system", prompts[0][0]["content"]] if len(prompts[0]) > 1 else []
    queries = [prompt[-1]["content"].replace("\n", "\\\n") for prompt in prompts]
    return in_lockstep(work, ["chat", *system], "completion", "\n/new\n".join(queries))


def in_transformers(work: Work) -> Run:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(work.model, dtype=torch.float32)
    prompts = work.prompts()
    start = time.perf_counter()
    # Prompts of like length need less padding.
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index][-1]["content"]))
    answers = [""] * len(prompts)
    for first in range(0, len(order), work.batch):
        chosen = order[first : first + work.batch]
        inputs = tokenizer.apply_chat_template(
            [prompts[index] for index in chosen],
            add_generation_prompt=True,
            padding=True,
            return_dict=True,
            return_tensors="pt",
        )
        ids = model.generate(**inputs, max_new_tokens=work.tokens, do_sample=False)
        for index, row in zip(chosen, ids[:, inputs["input_ids"].shape[1] :], strict=True):
            answers[index] = tokenizer.decode(row, skip_special_tokens=True)
    return {"seconds": time.perf_counter() - start, "answers": answers}


def ask(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data)
    request.add_header("Content-Type", "application/json")
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=600) as response:
        return json.load(response)


def await_server(server: subprocess.Popen[bytes], port: int) -> None:
    for _ in range(600):
        if server.poll() is not None:
            break
        try:
            ask(port, "/health")
        except OSError:
            time.sleep(0.1)
        else:
            return
    raise SystemExit("llama-server did not start")


def in_llama_cpp(work: Work, program: Path, gguf: Path) -> Run:
    slots = 16  # Each reads the system message once, so more are slower.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = (
        f"--host 127.0.0.1 --port {port} --parallel {slots} --ctx-size {slots * 512} --jinja "
        f"--threads {len(os.sched_getaffinity(0))} --cache-type-k f32 --cache-type-v f32 "
        "--flash-attn off --cache-ram 0"  # Both features slow it on this workload.
    )

    def answer(messages: Messages) -> str:
        body = {"messages": messages, "temperature": 0, "max_tokens": work.tokens}
        return str(ask(port, "/v1/chat/completions", body)["choices"][0]["message"]["content"])

    command = [str(program), "--model", str(gguf), *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            await_server(server, port)
            start = time.perf_counter()
            with ThreadPoolExecutor(slots) as pool:
                answers = list(pool.map(answer, work.prompts()))
            return {"seconds": time.perf_counter() - start, "answers": answers}
        finally:
            server.terminate()


def compare(work: Work, python: str | None, llama_server: Path | None, repeats: int) -> Table:
    rivals: dict[str, Rival] = {
        "`predict`": partial(
            in_lockstep, work, ["predict", "--data", str(work.data)], "prediction"
        ),
        "`chat`, one by one": partial(one_by_one, work),
    }
    if python:
        flags = ["--model", work.model, f"--tokens={work.tokens}", f"--batch={work.batch}"]
        command = [python, "-B", __file__, str(work.data), "--transformers-only", *flags]
        rivals["transformers"] = partial(summary_of, command)
    with tempfile.TemporaryDirectory() as folder:
        if llama_server:
            gguf = Path(folder, "model.gguf")
            lockstep(f"export --model {work.model} --type f32 --out {gguf}")
            rivals["llama.cpp"] = partial(in_llama_cpp, work, llama_server, gguf)
        results = take_turns(rivals, repeats)
    times = {
        name: statistics.median(run["seconds"] for run in runs) for name, runs in results.items()
    }
    ours = results["`predict`"][0]["answers"]
    yield ["Program", "s", "Slower by", "Same answers"]
    for name, runs in results.items():
        same = sum(a.strip() == b.strip() for a, b in zip(runs[0]["answers"], ours, strict=True))
        yield [name, f"{times[name]:.1f}", f"{times[name] / times['`predict`']:.2f}x", str(same)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=Work.model)
    parser.add_argument(
        "--tokens", type=int, default=Work.tokens, help="the most in an answer (32)"
    )
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--python", help="has transformers, which is otherwise left out")
    parser.add_argument("--llama-server", type=Path, metavar="PROGRAM", help="likewise")
    parser.add_argument("--batch", type=int, default=Work.batch, help="of transformers (32)")
    parser.add_argument("--transformers-only", action="store_true", help="here, printed as JSON")
    args = parser.parse_args()
    if min(args.repeats, args.batch) < 1:
        parser.error("--repeats and --batch must be at least 1")
    work = Work(args.data, args.model, args.tokens, args.batch)
    if args.transformers_only:
        json.dump(in_transformers(work), sys.stdout)
        return

    print_table(compare(work, args.python, args.llama_server, args.repeats))


if __name__ == "__main__":
    main()
