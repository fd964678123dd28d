"""Compares the ids of `lockstep tokenize` with those of transformers.

The environment variable LOCKSTEP names the program. Models are fetched by name.
"""

import functools
import json
import os
import random
import shutil
import subprocess
import tempfile
import unicodedata
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from families import LLAMA3_PATTERN, TOKENIZERS, save_tokenizer, train_tokenizer
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

GPT2 = os.environ.get("LOCKSTEP_GPT2", "distilbert/distilgpt2")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERTS = [
    MINILM,
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
]

PROSE = (
    "The ferry didn't leave at 7:45, so we'd walked the 12.5 km round the bay. "
    "\"It's quicker,\" she said -- and I'M SURE SHE'D timed it (twice, in 2019).\n\n"
    "    for (int i = 0; i < 1024; ++i) total += price[i] * 1e-3;  // $1,234.56\n"
)

WORDS = (
    "naïve Straße Ελλάδα привет שלום مرحبا नमस्ते สวัสดี 你好，世界 こんにちは 안녕 "
    "🙂 👩‍👩‍👧 🇳🇴 ❤️ 👍🏽 e\u0301 ﬁ 𝔸 1 22 333 4444 ٣٤٥ ४२ ²³ ½ Ⅻ ① "
    "'s 'S 'll 'LL '\u017f ' '' ! ?! ... <|endoftext|> <|im_start|> <|endof the a "
    "<s> </s> <unk> <0x41> ▁ ▁▁ \u1112\u1161\u11ab a\u0323\u0307 a\u0307\u0323 \u212b \u0958 "
)

FRAGMENTS = [
    *WORDS.split(),
    *" \t\n\r\v\f\x04\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff",
    *[" ", " ", "  ", "     ", "\n\n", " \n ", "\t\t"],
]


def random_character(draw: random.Random) -> str:
    """Any character of Unicode 3.2, so that no side's tables are too old for it."""
    while True:
        character = chr(draw.randrange(1, draw.choice([0x80, 0x800, 0x10000, 0x30000])))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs"):
            return character


@functools.cache
def texts() -> dict[str, str]:
    """Each is longer than the blocks that files are read in."""
    draw = random.Random(1)
    samples = {
        "prose": PROSE * 400,
        "fragments": "".join(draw.choices(FRAGMENTS, k=40_000)),
        "random": "".join(random_character(draw) for _ in range(100_000)),
        "one word": "".join(draw.choices("aaabeehnrst", k=150_000)),
        "one space": " " * 70_000 + "x" + "\n" * 70_000,
    }
    # The reader turns CRLF into LF and drops a leading byte-order mark.
    return {name: "A" + text.replace("\r\n", "\r \n") for name, text in samples.items()}


@functools.cache
def bert_text() -> str:
    """Short words, since one unknown character hides the rest of its word."""
    draw = random.Random(3)
    extra = "[CLS] [SEP] [MASK] [mask] [UNK] [PAD ## ##ing \u0130 \u039f\u03a3 \u1e9e \u01c5 \ufffd"
    fragments = [*FRAGMENTS, *extra.split(), "\0", "\U0002b820", "\uf900", "é" * 100, "a" * 101]
    # `tokenizers` has the categories of Unicode 8, and a few characters have changed theirs.
    characters = [random_character(draw) for _ in range(15_000)]
    old = unicodedata.ucd_3_2_0
    words = [f"a{each}b" for each in characters if old.category(each) == unicodedata.category(each)]
    text = PROSE + "".join(draw.choices(fragments, k=8_000)) + " ".join(words)
    return text.replace("\r\n", "\r \n")


def fetch(name: str) -> Path:
    files = ["*config.json", "*token*.json", "vocab.json", "merges.txt", "vocab.txt"]
    return Path(snapshot_download(name, allow_patterns=files))


class TokenizerTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def tokenize(self, model: Path, name: str, text: str) -> list[int]:
        data = self.folder / name
        data.write_bytes(text.encode())
        command = [os.environ["LOCKSTEP"], "tokenize", "--model", str(model)]
        output = subprocess.check_output([*command, "--data", str(data), "--json"])
        ids: list[int] = json.loads(output)["ids"]
        return ids

    def compare(self, model: Path, reference: Any) -> None:
        for name, text in texts().items():
            with self.subTest(name):
                ours = self.tokenize(model, "data.txt", text)
                theirs = reference.encode(text, verbose=False)
                same = len(os.path.commonprefix([ours, theirs]))
                near = reference.decode(theirs[max(same - 3, 0) : same + 5])
                self.assertEqual(ours[same : same + 5], theirs[same : same + 5], repr(near))

    def compare_edited(self, edit: Callable[[dict[str, Any]], None]) -> None:
        """Compares on GPT-2's tokenizer.json after `edit` has changed it."""
        model = self.folder / "model"
        shutil.copytree(fetch(GPT2), model, ignore=shutil.ignore_patterns("*.safetensors"))
        path = model / "tokenizer.json"
        settings = json.loads(path.read_bytes())
        edit(settings)
        path.write_text(json.dumps(settings))
        self.compare(model, PreTrainedTokenizerFast(tokenizer_file=str(path)))

    def test_gpt2(self) -> None:
        self.compare(fetch(GPT2), AutoTokenizer.from_pretrained(GPT2))

    def test_gpt2_from_vocab_and_merges(self) -> None:
        for name in ("config.json", "vocab.json", "merges.txt"):
            shutil.copy(fetch(GPT2) / name, self.folder)
        self.compare(self.folder, AutoTokenizer.from_pretrained(self.folder))

    def test_smollm2(self) -> None:
        model = fetch(SMOLLM2)
        # In transformers 5, AutoTokenizer swaps this file's pre-tokenizer for GPT-2's and so loses
        # its Digits step. The two agree except where whitespace comes before a digit.
        self.compare(model, PreTrainedTokenizerFast.from_pretrained(model))
        self.assertEqual(
            self.tokenize(model, "data.txt", PROSE),
            AutoTokenizer.from_pretrained(model).encode(PROSE),
        )

    def test_llama3_pattern(self) -> None:
        def edit(settings: dict[str, Any]) -> None:
            split = {
                "type": "Split",
                "pattern": {"Regex": LLAMA3_PATTERN},
                "behavior": "Isolated",
                "invert": False,
            }
            steps = [split, {**settings["pre_tokenizer"], "use_regex": False}]
            settings["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
            settings["model"]["ignore_merges"] = True
            del settings["model"]["merges"][5000:]

        self.compare_edited(edit)

    def test_prefix_space_shuffled_merges_and_overlapping_added_tokens(self) -> None:
        def edit(settings: dict[str, Any]) -> None:
            digits = {"type": "Digits", "individual_digits": False}
            steps = [digits, {**settings["pre_tokenizer"], "add_prefix_space": True}]
            settings["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
            random.Random(2).shuffle(settings["model"]["merges"])
            added = settings["added_tokens"]
            for content, normalized in [("  ", True), ("    ", True), (" \n ", False)]:
                token = {"content": content, "normalized": normalized, "special": False}
                added.append({**added[0], **token, "id": added[-1]["id"] + 1})

        self.compare_edited(edit)

    def save_trained(self, kind: str) -> Path:
        """Trains on short pieces, some of which span words, and lacks most of the characters."""
        text = "".join(sample[:4000] for sample in texts().values())
        lines = [text[start : start + 30] for start in range(0, len(text), 30)]
        tokenizer = train_tokenizer(kind, "\n".join(lines), 1500)
        tokenizer.add_tokens([AddedToken("the", normalized=True), AddedToken("\t\t")])
        model = self.folder / kind
        save_tokenizer(tokenizer, model)
        (model / "config.json").write_text('{"model_type": "llama"}', encoding="utf-8")
        return model

    def test_each_kind(self) -> None:
        for kind in TOKENIZERS:
            with self.subTest(kind):
                model = self.save_trained(kind)
                file = str(model / "tokenizer.json")
                self.compare(model, PreTrainedTokenizerFast(tokenizer_file=file))

    def test_llamas_class_replaces_the_steps_of_the_file(self) -> None:
        model = self.save_trained("llama2")
        settings = '{"tokenizer_class": "LlamaTokenizer", "legacy": false}'
        (model / "tokenizer_config.json").write_text(settings, encoding="utf-8")
        self.compare(model, AutoTokenizer.from_pretrained(model))

    def compare_bert(self, model: Path, theirs: list[int]) -> None:
        ours = self.tokenize(model, "data.txt", bert_text())
        same = len(os.path.commonprefix([ours, theirs[:-1]]))  # No [SEP] ends the last document.
        self.assertEqual(ours[same : same + 5], theirs[:-1][same : same + 5], f"token {same}")

    def test_word_piece(self) -> None:
        for name in BERTS:
            with self.subTest(name):
                model = fetch(name)
                reference = Tokenizer.from_file(str(model / "tokenizer.json"))
                reference.no_padding()
                reference.no_truncation()
                theirs = reference.encode(bert_text()).ids
                self.compare_bert(model, theirs)
                for file in ("vocab.txt", "tokenizer_config.json"):
                    shutil.copyfile(model / file, self.folder / file)
                self.compare_bert(self.folder, theirs)

    def test_berts_class_takes_its_normalizer_from_the_config(self) -> None:
        shutil.copyfile(fetch(BERTS[-1]) / "tokenizer.json", self.folder / "tokenizer.json")
        for lower in (False, True):
            settings = {
                "tokenizer_class": "BertTokenizer",
                "do_lower_case": lower,
                "strip_accents": not lower,
                "tokenize_chinese_chars": lower,
            }
            (self.folder / "tokenizer_config.json").write_text(json.dumps(settings))
            reference = AutoTokenizer.from_pretrained(self.folder)
            self.compare_bert(self.folder, reference.encode(bert_text(), verbose=False))

    def test_end_of_text_goes_between_documents(self) -> None:
        reference = AutoTokenizer.from_pretrained(GPT2)
        documents = [PROSE, " ".join(FRAGMENTS), "The end."]
        lines = "".join(json.dumps({"text": text}) + "\n" for text in documents)
        self.assertEqual(
            self.tokenize(fetch(GPT2), "data.jsonl", lines),
            reference.encode(reference.eos_token.join(documents)),
        )


if __name__ == "__main__":
    unittest.main()
