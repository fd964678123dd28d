"""A Parquet file from pyarrow must give the tokens of the same JSON Lines.

The environment variable LOCKSTEP names the program, which must have been built with Arrow.
LOCKSTEP_WITHOUT_ARROW names the same program without it.
"""

import datetime
import decimal
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer, models, pre_tokenizers

Rows = list[dict[str, Any]]

AWKWARD = 'é 你好 🙂 "quoted" back\\slash \\ud800 NaN\r\n\t\x01\x7f\u2028 end'
PAIRS = [{"prompt": f"{AWKWARD} {n}", "completion": "yes " * (n % 7 + 1)} for n in range(200)]

# It shows every field of a message, so that a null that Parquet adds would change the tokens.
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% if m.tool_calls is defined %}{{ m.tool_calls | tojson }}{% endif %}"
    "{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def chat(arguments: Any) -> dict[str, Any]:
    call = {"type": "function", "function": {"name": "look", "arguments": arguments}}
    return {
        "messages": [
            {"role": "user", "content": AWKWARD},
            {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
            {"role": "tool", "content": "12"},
            {"role": "assistant", "content": "Twelve."},
        ]
    }


CHATS = [
    chat({"city": "Oslo", "days": [1, -2], "exact": True}),
    chat({"city": "Rome", "heat": 30.0}),
    chat({"heat": 0.1, "near": {"lake": False}}),
]


class ParquetTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        (self.folder / "chat.jinja").write_text(TEMPLATE, encoding="utf-8")
        self.file = self.folder / "rows.parquet"
        self.model = self.folder / "model"
        self.model.mkdir()
        tokens = ["<|endoftext|>", *pre_tokenizers.ByteLevel.alphabet()]
        tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.save(str(self.model / "tokenizer.json"))
        (self.model / "tokenizer_config.json").write_text(json.dumps({"eos_token": tokens[0]}))

    def run_on(self, data: Path, *flags: str, program: str = "LOCKSTEP") -> Any:
        command = [os.environ[program], "tokenize", "--json", "--data", str(data), *flags]
        command += ["--model", str(self.model), "--chat-template", str(self.folder / "chat.jinja")]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)

    def tokens(self, data: Path, *flags: str) -> str:
        done = self.run_on(data, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return str(done.stdout)

    def expected(self, rows: Rows, *flags: str) -> str:
        lines = self.folder / "expected.jsonl"
        lines.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return self.tokens(lines, *flags)

    def compare(self, table: Any, rows: Rows, *flags: str, **options: Any) -> None:
        pq.write_table(table, self.file, **options)
        self.assertTrue(self.tokens(self.file, *flags) == self.expected(rows, *flags))

    def refuses(self, cause: str, *flags: str) -> None:
        done = self.run_on(self.file, *flags)
        self.assertEqual((done.returncode, done.stdout), (1, ""), done.stderr)
        self.assertIn(self.file.name, done.stderr)
        self.assertIn(cause, done.stderr)

    def test_pairs_in_each_encoding(self) -> None:
        for codec, kind in [
            ("snappy", pa.string()),
            ("zstd", pa.large_string()),
            ("gzip", pa.dictionary(pa.int32(), pa.string())),
            ("none", pa.string_view()),
        ]:
            with self.subTest(codec):
                schema = pa.schema({"prompt": kind, "completion": kind})
                table = pa.Table.from_pylist(PAIRS, schema)
                self.compare(table, PAIRS, compression=codec, row_group_size=90)

    def test_nested_messages(self) -> None:
        self.compare(pa.Table.from_pylist(CHATS), CHATS, row_group_size=2)

    def test_maps_and_json(self) -> None:
        rows = [chat({"b": 1, "a": None}), chat({"c": 2})]
        function = pa.struct({"name": pa.string(), "arguments": pa.map_(pa.string(), pa.int8())})
        calls = pa.large_list(pa.struct({"type": pa.string(), "function": function}))
        message = pa.struct({"role": pa.string(), "content": pa.string(), "tool_calls": calls})
        self.compare(pa.Table.from_pylist(rows, pa.schema({"messages": pa.list_(message)})), rows)
        texts = [json.dumps(row["messages"], indent=1) for row in CHATS]
        self.compare(pa.table({"messages": pa.array(texts, pa.json_())}), CHATS)

    def test_a_null_is_a_missing_field(self) -> None:
        rows = [PAIRS[0], CHATS[0], {"prompt": "no answer"}, PAIRS[1]]
        self.compare(pa.Table.from_struct_array(pa.array(rows)), rows)

    def test_unused_columns_of_any_type_are_only_noted(self) -> None:
        unused = {
            "image": {"bytes": b"\x89PNG\xff", "path": "cat.png"},
            "blob": b"\xff\x00",
            "frames": [b"\xfe"],
            "meta": {"raw": b"\xfd", "size": 1},
            "created": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
            "price": decimal.Decimal("1.50"),
            "embedding": [float("nan"), 1e300],
            "nothing": None,
        }
        table = pa.Table.from_pylist([row | unused for row in PAIRS[:3]])
        blobs = pa.array([[("key", b"\xff")]] * 3, pa.map_(pa.string(), pa.binary()))
        self.compare(table.append_column("blobs", blobs), PAIRS[:3])
        self.assertIn('"image"', self.run_on(self.file).stderr)
        self.refuses('no "blob"', "--text-column", "blob")

    def test_named_columns_another_name_and_a_folder(self) -> None:
        rows = [{"body": "one", "team": 1}, {"body": "two", "team": 2}]
        flags = ("--prompt-column", "body", "--answer-column", "team")
        self.file = self.folder / "set/part-00000"
        self.file.parent.mkdir()
        self.compare(pa.Table.from_pylist(rows), rows, *flags)
        found = self.tokens(self.file.parent, *flags, "--encoding", "UTF-16LE")
        self.assertEqual(found, self.expected(rows, *flags))

    def test_a_damaged_file_is_refused(self) -> None:
        table = pa.Table.from_pylist(PAIRS)
        pq.write_table(table, self.file, compression="none", write_page_checksum=True)
        whole = self.file.read_bytes()
        for damaged in (whole[:-9], whole[:4], whole.replace(b"end 199", b"end 198", 1)):
            self.file.write_bytes(damaged)
            self.refuses("truncated or damaged")
        self.file.write_bytes(b"<html>")
        self.refuses("not a Parquet file")
        broken = pa.array([b"\xff"]).view(pa.string())
        pq.write_table(pa.table({"text": broken}), self.file)
        self.refuses("UTF8")
        pq.write_table(table.slice(0, 0), self.file)
        self.refuses("is empty")

    def test_without_arrow_the_refusal_has_a_command_that_converts_the_file(self) -> None:
        self.file = self.folder / ("deep" * 40) / "-it's $(touch oops) `a` b.parquet"
        self.file.parent.mkdir()
        pq.write_table(pa.Table.from_pylist([row | {"blob": b"\xff"} for row in CHATS]), self.file)
        done = self.run_on(self.file, program="LOCKSTEP_WITHOUT_ARROW")
        self.assertEqual(done.returncode, 1)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        command = done.stderr[done.stderr.index("python3 -c") :]
        subprocess.run(
            command, shell=True, check=True, cwd=self.folder, env=os.environ | {"PATH": path}
        )
        self.assertEqual(self.tokens(self.folder / f"{self.file.stem}.jsonl"), self.expected(CHATS))
        self.assertFalse((self.folder / "oops").exists())


if __name__ == "__main__":
    unittest.main()
