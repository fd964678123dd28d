"""Chat templates render as in transformers, or are refused. The templates are those of the trl
wheel, which pip fetches into a temporary folder. LOCKSTEP_RENDER names the program that is built
from render_template.cpp.
"""

import functools
import json
import os
import random
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
REQUIRED = ("llama3", "qwen2", "qwen3", "gemma3", "smollm2")

TOOL = {
    "type": "function",
    "function": {
        "name": "find_otter",
        "description": 'Finds an "otter" <by> name & age',
        "parameters": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "Its name", "enum": ["Zoë", "Bo"]},
                "Age": {"type": "number", "description": "In years", "default": 1.5},
                "tags": {"type": "array", "items": {"type": "string"}, "description": "Any"},
            },
            "required": ["name"],
        },
    },
}
CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {
        "name": "find_otter",
        "arguments": {"name": "Zoë", "Age": 2.50, "tags": ["a", "b'c"], "wet": True, "den": None},
    },
}


def turns(*contents, system=None):
    roles = ["user", "assistant"]
    messages = [{"role": roles[i % 2], "content": text} for i, text in enumerate(contents)]
    return ([] if system is None else [{"role": "system", "content": system}]) + messages


def case(messages, prompt=False, tools=None):
    return {"messages": messages, "add_generation_prompt": prompt, "tools": tools}


PLAIN = case(turns("Is it A1?", "A1", "Or A1, or B2?", "B2 é", system="Say A1."))
TOOL_TURNS = [
    *turns("Where?"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "name": "find_otter", "tool_call_id": "abcdefghi", "content": "pond"},
    {"role": "assistant", "content": "By the pond.", "reasoning_content": "It said so.\n"},
]
CASES = [
    PLAIN,
    case(turns("Hi"), prompt=True),
    case(turns("Hi", "Hello")),
    case(turns("a", "b", "c", system="Be brief"), prompt=True),
    case(turns(" \u00a0café 🙂\n", '\n {{ x }} "<b>" \\n\u3000', "日本語\t", "", system=" s ")),
    case(turns("1", "<think>\nhm\n</think>\n\ntwo", "3", "<think>\nso\n</think>\n\nfour")),
    case(turns("a") + turns("b", "c")),
    case(turns([{"type": "text", "text": "parts "}], [{"type": "text", "text": " too"}])),
    case(turns("Where?", system="Use tools"), prompt=True, tools=[TOOL]),
    case(TOOL_TURNS, tools=[TOOL]),
]


def transformers_text(source, request):
    try:
        return render_jinja_template(
            [request["messages"]],
            tools=request["tools"],
            chat_template=source,
            add_generation_prompt=request["add_generation_prompt"],
            **SPECIAL,
        )[0][0]
    except Exception:  # A template may raise anything.
        return None


def render_all(sources, cases):
    """For each source, Lockstep's result on each case."""
    with tempfile.TemporaryDirectory() as scratch:
        lines = []
        for number, source in enumerate(sources):
            folder = Path(scratch, str(number))
            folder.mkdir()
            config = {"chat_template": source, **SPECIAL}
            (folder / "tokenizer_config.json").write_text(json.dumps(config))
            lines.append(json.dumps({"folder": str(folder), "cases": cases}))
        output = subprocess.check_output(
            [os.environ["LOCKSTEP_RENDER"]], input="\n".join(lines).encode()
        )
    results = [json.loads(line) for line in output.splitlines()]
    return [results[i : i + len(cases)] for i in range(0, len(results), len(cases))]


@functools.cache
def trl_templates():
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--dest", scratch, "trl==1.20.0"], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            names = [name for name in wheel.namelist() if name.endswith(".jinja")]
            return {Path(name).stem: wheel.read(name).decode() for name in names}


def random_expression(draw, depth):
    if depth == 0:
        return draw(
            ["0", "2", "-3", "1.5", "''", "'a,B'", "' é<\\n'", "none", "true", "nothing", "[]"]
            + ["[2, 1, 2]", "['b', 'A']", "('a', 1)", "{'a': 1, 'items': 2}", "messages[0]"]
        )
    signs = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "and", "or"]
    filters = ["length", "trim", "list", "first", "last", "string", "tojson", "join", "int"]
    filters += ["sort", "dictsort", "items|list", "unique|list", "safe", "upper"]
    tests = ["defined", "string", "iterable", "sequence", "mapping", "number"]
    form = draw(
        [f"(@ {sign} @)" for sign in signs]
        + [f"(@ | {name})" for name in filters]
        + [f"(@ is {name})" for name in tests]
        + ["(not @)", "(-@)", "(@ if @)", "(@ if @ else @)", "@[@]", "@[@:]", "@[::@]", "@.a"]
        + ["@.split(@)", "@.strip(@)", "@.get(@)", "@.startswith(@)", "(@ | default(@, @))"]
        + ["(@ | replace(@, @))", "(@ | select | list)", "(@ | reverse | list)", "[@, @]"]
    )
    parts = form.split("@")
    operands = [f"({random_expression(draw, draw(range(depth)))})" for _ in parts[1:]]
    return "".join(part + operand for part, operand in zip(parts, [*operands, ""], strict=True))


def random_layout(draw):
    def tag(opening, body, closing):
        return draw(["", " ", "\n", " \n\t", "x ", "\r\n\n"]) + (
            f"{opening}{draw(['', '', '-', '+'])} {body} {draw(['', '', '-'])}{closing}"
        )

    inner = [tag("{{", "1", "}}"), tag("{#", "c", "#}"), tag("{%", "set y = 1", "%}")]
    body = "".join(draw(inner) for _ in range(3))
    return tag("{%", "if true", "%}") + body + tag("{%", "endif", "%}") + draw(["", "\n", " \n\n"])


class Templates(unittest.TestCase):
    def check_answers(self, source, result):
        """The last starts where the generation prompt ends, unless the two disagree."""
        prompt = transformers_text(source, case(PLAIN["messages"][:-1], prompt=True))
        cue = prompt.rpartition("Or A1, or B2?")[2]
        rest = result["text"].rpartition("Or A1, or B2?")[2].partition("B2 é")[0] + "B2 é"
        if not rest.startswith(cue.rstrip()):
            self.assertIsNone(result["answers"])
            return
        first, last = result["answers"]
        self.assertEqual(last, rest[len(os.path.commonprefix([cue, rest])) :])
        self.assertTrue(first.endswith("A1") and "Is it" not in first, first)

    def test_the_templates_of_trl_render_alike_or_are_refused(self):
        templates = trl_templates()
        refused = {}
        for (name, source), results in zip(
            templates.items(), render_all(templates.values(), CASES), strict=True
        ):
            for request, result in zip(CASES, results, strict=True):
                expected = transformers_text(source, request)
                with self.subTest(template=name, case=request):
                    if "text" in result:
                        self.assertEqual(result["text"], expected)
                    elif expected is not None:
                        self.assertIn("outside the subset", result["error"])
                        refused[name] = result["error"]
                    if request is PLAIN and "B2 é" in result.get("text", ""):
                        self.check_answers(source, result)
        print(f"{len(templates) - len(refused)} of {len(templates)} alike; refused: {refused}")
        self.assertLessEqual(len(refused), len(templates) // 10)
        self.assertEqual([name for name in refused if name.startswith(REQUIRED)], [])

    def test_random_expressions_and_whitespace_never_differ_in_silence(self):
        draw = random.Random(1).choice
        sources = ["{{ " + random_expression(draw, 3) + " }}" for _ in range(3000)]
        sources += [random_layout(draw) for _ in range(300)]
        request = case(turns("Hi"))
        alike = 0
        for source, [result] in zip(sources, render_all(sources, [request]), strict=True):
            expected = transformers_text(source, request)
            if "text" in result:
                alike += 1
                with self.subTest(source=source):
                    self.assertEqual(result["text"], expected)
        self.assertGreater(alike, len(sources) // 3)


if __name__ == "__main__":
    unittest.main()
