"""The tokens that are learned are TRL's, on its templates for five families of models.

TRL makes its masks with transformers, in two ways. For `assistant_only_loss` it swaps the model's
template for a training template with `generation` tags. For a prompt and a completion, it masks as
many tokens as the prompt has. LOCKSTEP names the program.
"""

import json
import re
import tempfile
import unittest
from pathlib import Path

from families import train_tokenizer
from test_models import lockstep
from test_templates import CALL, TOOL, trl_templates, turns
from test_tokenizers import PROSE
from transformers import LlamaConfig, PreTrainedTokenizerFast

LLAMA = ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]
CHATML = ["<|im_end|>", "<|im_start|>"]
QWEN = [*CHATML, "<think>", "</think>", "<tool_call>", "</tool_call>"]
GEMMA = ["<end_of_turn>", "<start_of_turn>", "\n"]
# For each template: the kind of tokenizer, its added tokens from the end of a turn on, and the
# fields that the template has a place for.
FAMILIES = {
    "llama3": ("llama3", LLAMA, []),
    "llama3_1": ("llama3", LLAMA, ["tool_calls"]),
    "llama3_2": ("llama3", LLAMA, ["tool_calls"]),
    "qwen2_5": ("qwen", QWEN, ["tool_calls"]),
    "qwen3": ("qwen", QWEN, ["tool_calls", "reasoning_content"]),
    "qwen3_instruct_2507": ("qwen", QWEN, ["tool_calls"]),
    "gemma3": ("gemma", GEMMA, []),
    "smollm2": ("gpt2", CHATML, []),
}


def thinking(messages):
    thought = {"reasoning_content": "It may be so."}
    return [m | thought if m["role"] == "assistant" else m for m in messages]


CALLING = [
    *turns("Where is she?", system="Use tools."),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": 'In the "pond".\n'},
    {"role": "assistant", "content": "By the pond."},
]
EMPTY_THOUGHT = {"content": "<think>\n\n</think>\n\n"}
RECORDS = [
    {"messages": turns("Hi", "Hello")},
    {"messages": turns("Is it A1?", "A1", "Or A1, or B2?", "B2 é", system="Say A1.")},
    {"messages": turns(" café 🙂\n", "<b>日本</b> 9370 \n", "no,", "{{ x }}", "3", "<yes>")},
    {"messages": turns("One?", "<think>\nHm.\n</think>\n\nOne.")},
    {"messages": turns("1?", "<think>\nHm.\n</think>\n\n1", "2?", "<think>\nSo.\n</think>\n\n2")},
    {"messages": thinking(turns("One?", "One."))},
    {"messages": thinking(turns("One?", "One.", "Two?", "Two."))},
    {"messages": CALLING[:3], "tools": [TOOL]},
    {"messages": CALLING, "tools": [TOOL]},
    {"messages": [*CALLING[:2], CALLING[2] | EMPTY_THOUGHT, *CALLING[3:]], "tools": [TOOL]},
    {"messages": thinking(CALLING), "tools": [TOOL]},
]


def fields_of(record):
    return {name for message in record["messages"] for name in message} - {"role", "content"}


class Model:
    """A folder with a tokenizer and a template, and what transformers makes of a record."""

    def __init__(self, name, folder):
        kind, added, self.fields = FAMILIES[name]
        self.folder = folder
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=train_tokenizer(kind, PROSE, 420), bos_token="<s>", eos_token="</s>"
        )
        self.tokenizer.add_tokens(added, special_tokens=True)
        self.end = self.tokenizer.convert_tokens_to_ids(added[0])
        self.tokenizer.chat_template = trl_templates()[name]
        self.training = trl_templates()[name + "_training"]
        self.tokenizer.save_pretrained(folder)
        sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
        LlamaConfig(vocab_size=len(self.tokenizer), **sizes).save_pretrained(folder)

    def ours(self, records, **flags):
        data = self.folder.with_suffix(".jsonl")
        data.write_text("".join(json.dumps(record) + "\n" for record in records))
        examples = lockstep("tokenize", model=self.folder, data=data, **flags)["examples"]
        return [self.shown(example["ids"], example["trained"]) for example in examples]

    def shown(self, ids, mask):
        tokens = self.tokenizer.convert_ids_to_tokens(ids)
        return " ".join(f"⟦{t}⟧" if learned else t for t, learned in zip(tokens, mask, strict=True))

    def theirs(self, ids, mask):
        """TRL also learns the line break after the end of a turn, which no model generates."""
        for index in range(1, len(ids)):
            if ids[index - 1] == self.end and self.tokenizer.decode(ids[index]) == "\n":
                mask[index] = 0
        return self.shown(ids, mask)

    def encoded(self, messages, record, **options):
        return self.tokenizer.apply_chat_template(
            messages, tools=record.get("tools"), return_dict=True, **options
        )

    def assistant_only(self, record):
        options = {"chat_template": self.training, "return_assistant_tokens_mask": True}
        encoded = self.encoded(record["messages"], record, **options)
        return self.theirs(encoded["input_ids"], encoded["assistant_masks"])

    def completion_only(self, record):
        prompt = self.encoded(record["prompt"], record, add_generation_prompt=True)["input_ids"]
        ids = self.encoded(record["prompt"] + record["completion"], record)["input_ids"]
        return self.theirs(ids, [int(index >= len(prompt)) for index in range(len(ids))])


def without_thoughts(shown):
    """Qwen 3's training template writes a thought in every turn, and its own only in the last."""
    return re.sub(r"⟦<think>⟧.*?⟦</think>⟧( ⟦Ċ+⟧)* ", "", shown)


class TrlMasks(unittest.TestCase):
    maxDiff = None

    def models(self):
        scratch = self.enterContext(tempfile.TemporaryDirectory())
        for name in FAMILIES:
            model = Model(name, Path(scratch, name))
            yield name, model, [r for r in RECORDS if fields_of(r) <= set(model.fields)]

    def test_every_answer_as_with_assistant_only_loss(self):
        for name, model, records in self.models():
            training = model.folder.with_suffix(".jinja")
            training.write_text(model.training)
            with self.subTest(name):
                expected = [model.assistant_only(record) for record in records]
                self.assertEqual(model.ours(records, chat_template=training), expected)
                for ours, theirs in zip(model.ours(records), expected, strict=True):
                    if name == "qwen3":
                        last = ours.rindex("<|im_start|>")
                        self.assertTrue(theirs.endswith(ours[last:]), ours)
                        ours, theirs = without_thoughts(ours), without_thoughts(theirs)
                    self.assertEqual(ours, theirs)

    def test_the_completion_alone(self):
        for name, model, records in self.models():
            pairs = [
                {"prompt": r["messages"][:-1], "completion": r["messages"][-1:]}
                | ({"tools": r["tools"]} if "tools" in r else {})
                for r in records
            ]
            with self.subTest(name):
                self.assertEqual(model.ours(pairs), [model.completion_only(p) for p in pairs])

    def test_what_trl_drops_in_silence_is_refused(self):
        for name, model, records in self.models():
            for record in (record for record in RECORDS if record not in records):
                dropped = "|".join(fields_of(record) - set(model.fields))
                error = f'chat_template.jinja.*(leaves out "({dropped})"|roles must alternate)'
                with self.subTest(name, record=record):
                    self.assertRaisesRegex(AssertionError, error, model.ours, [record])


if __name__ == "__main__":
    unittest.main()
