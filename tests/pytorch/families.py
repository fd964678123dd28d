"""Small random models of each family, and tokenizers of each kind, as transformers makes them."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors, trainers
from tokenizers.models import BPE
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>"]


def byte_level(pattern: str | None, normalizer: Any = None, whole_words: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(BPE(ignore_merges=whole_words))
    tokenizer.normalizer = normalizer
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern is None)
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), last])
        if pattern
        else last
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece(normalizer: Any, pre_tokenizer: Any, byte_fallback: bool = True) -> Tokenizer:
    tokenizer = Tokenizer(BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer


MARK_SPACES = normalizers.Replace(" ", "▁")
TOKENIZERS: dict[str, Callable[[], Tokenizer]] = {
    "gpt2": lambda: byte_level(None),
    "llama3": lambda: byte_level(LLAMA3_PATTERN, whole_words=True),
    "qwen": lambda: byte_level(QWEN_PATTERN, normalizers.NFC()),
    "llama2": lambda: sentencepiece(
        normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None
    ),
    "metaspace": lambda: sentencepiece(None, pre_tokenizers.Metaspace("▁", "first", split=False)),
    "gemma": lambda: sentencepiece(MARK_SPACES, pre_tokenizers.Split(" ", "merged_with_previous")),
    "no fallback": lambda: sentencepiece(normalizers.NFKC(), pre_tokenizers.Metaspace(), False),
}


def train_tokenizer(kind: str, text: str, size: int) -> Tokenizer:
    """All but GPT-2's and Qwen's put <s> first."""
    tokenizer = TOKENIZERS[kind]()
    by_bytes = isinstance(tokenizer.decoder, decoders.ByteLevel)
    fallback = [f"<0x{byte:02X}>" for byte in range(256) if tokenizer.model.byte_fallback]
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=SPECIAL + fallback,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if by_bytes else [],
        limit_alphabet=256 if by_bytes else size // 8,
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator(text.splitlines(keepends=True), trainer)
    # In published files, the tokens for bytes are not added tokens.
    trained = TOKENIZERS[kind]()
    trained.model = tokenizer.model
    trained.add_special_tokens(SPECIAL)
    if kind not in ("gpt2", "qwen"):
        trained.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return trained


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    fast.save_pretrained(folder)


def rope(kind: str, **fields: float) -> dict[str, Any]:
    return {"rope_type": kind, "rope_theta": 300.0, **fields}


ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 32}
WINDOW = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}

# For each name: the model_type, the kind of tokenizer, and the options that set it apart.
MODELS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "GPT-2": ("gpt2", "gpt2", {}),
    "Llama 2": (
        "llama",
        "llama2",
        {"rope_parameters": rope("linear", factor=4.0), "attention_bias": True, "mlp_bias": True},
    ),
    "Llama 3": (
        "llama",
        "llama3",
        {
            "rope_parameters": rope(
                "llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL
            ),
            "tie_word_embeddings": True,
        },
    ),
    "Qwen2": ("qwen2", "qwen", {"rope_parameters": rope("yarn", **ORIGINAL)}),
    "Qwen2 with windows": ("qwen2", "qwen", WINDOW),
    "Qwen3": ("qwen3", "qwen", {"head_dim": 24, "tie_word_embeddings": True}),
    "Gemma 3": (
        "gemma3_text",
        "gemma",
        {
            "head_dim": 24,
            "query_pre_attn_scalar": 11,
            "sliding_window": 7,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
            "rope_parameters": {
                "full_attention": rope("linear", factor=4.0),
                "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
            },
        },
    ),
}


def save_model(name: str, folder: Path, text: str, **sizes: int) -> Any:
    """Writes a model with a tokenizer trained on `text`, and returns the tokenizer."""
    model_type, kind, options = MODELS[name]
    tokenizer = train_tokenizer(kind, text, 420)
    ids = tokenizer.encode(text).ids
    fields = {
        "vocab_size": tokenizer.get_vocab_size() + 3,
        "max_position_embeddings": 128,
        "hidden_size": 60,
        "intermediate_size": 37,
        "num_hidden_layers": 3,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": max(set(ids), key=ids.count),  # So that it matters to the gradient.
    }
    config = AutoConfig.for_model(model_type, **(fields | sizes | options))
    torch.manual_seed(random.Random(name).getrandbits(32))
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.15)
    model.save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    return tokenizer
