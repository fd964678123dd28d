"""Small random models of each family, and tokenizers of each kind, as transformers makes them."""

import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from precision import random_model
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from tokenizers.models import BPE
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
QWEN3_5_PATTERN = QWEN_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(
    r"\s\p{L}", r"\s\p{L}\p{M}"
)
UPPER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_PATTERN = (
    rf"{UPPER}*{LOWER}+{ENDING}|{UPPER}+{LOWER}*{ENDING}|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN_PATTERN = O200K_PATTERN.replace(ENDING, "").replace("{1,3}", "")
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>"]


def byte_level(pattern: str | None, normalizer: Any = None, whole_words: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(BPE(ignore_merges=whole_words))
    tokenizer.normalizer = normalizer
    behavior = ("removed", True) if pattern == O200K_PATTERN else ("isolated", False)
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern is None)
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), *behavior), last])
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
    "qwen3.5": lambda: byte_level(QWEN3_5_PATTERN, normalizers.NFC()),
    "o200k": lambda: byte_level(O200K_PATTERN),
    "tekken": lambda: byte_level(TEKKEN_PATTERN, whole_words=True),
    "llama2": lambda: sentencepiece(
        normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None
    ),
    "metaspace": lambda: sentencepiece(None, pre_tokenizers.Metaspace("▁", "first", split=False)),
    "gemma": lambda: sentencepiece(MARK_SPACES, pre_tokenizers.Split(" ", "merged_with_previous")),
    "no fallback": lambda: sentencepiece(normalizers.NFKC(), pre_tokenizers.Metaspace(), False),
}


def commonest_characters(tokenizer: Tokenizer, lines: list[str], count: int) -> list[str]:
    """Left to choose them, the trainer breaks ties in an order that changes with each run."""
    if tokenizer.normalizer:
        lines = [tokenizer.normalizer.normalize_str(line) for line in lines]
    if tokenizer.pre_tokenizer:
        split = tokenizer.pre_tokenizer.pre_tokenize_str
        lines = [word for line in lines for word, _ in split(line)]
    return [character for character, _ in Counter("".join(lines)).most_common(count)]


def train_tokenizer(kind: str, text: str, size: int) -> Tokenizer:
    """All but GPT-2's, Qwen's and Phi's put <s> first."""
    tokenizer = TOKENIZERS[kind]()
    by_bytes = isinstance(tokenizer.decoder, decoders.ByteLevel)
    fallback = [f"<0x{byte:02X}>" for byte in range(256) if tokenizer.model.byte_fallback]
    lines = text.splitlines(keepends=True)
    if by_bytes:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        alphabet = commonest_characters(tokenizer, lines, size // 8)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=SPECIAL + fallback,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator(lines, trainer)
    # In published files, the tokens for bytes are not added tokens.
    trained = TOKENIZERS[kind]()
    trained.model = tokenizer.model
    strips = kind in ("o200k", "no fallback")  # As Phi's do.
    trained.add_special_tokens([AddedToken(text, rstrip=strips, special=True) for text in SPECIAL])
    if kind not in ("gpt2", "qwen", "qwen3.5", "o200k"):
        trained.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return trained


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    fast.save_pretrained(folder)


def rope(kind: str, **fields: float) -> dict[str, Any]:
    return {"rope_type": kind, "rope_theta": 300.0, **fields}


ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 32}
WINDOW = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.7,
}
QWEN_EXPERTS = {"num_experts": 24, "num_experts_per_tok": 3, "moe_intermediate_size": 12}
GEMMA4 = {
    "num_hidden_layers": 4,
    "head_dim": 12,
    "global_head_dim": 16,
    "sliding_window": 7,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}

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
    "Mistral": ("mistral", "tekken", {"head_dim": 24, "sliding_window": None}),
    "Mistral with windows": ("mistral", "llama2", {"sliding_window": 7}),
    "SmolLM3": ("smollm3", "llama3", {"num_hidden_layers": 4}),
    "Phi-4-mini": (
        "phi3",
        "o200k",
        {
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "max_position_embeddings": 1024,
            "original_max_position_embeddings": 256,
            "tie_word_embeddings": True,
        },
    ),
    "Granite": ("granite", "gpt2", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "Granite MoE": (
        "granitemoe",
        "gpt2",
        GRANITE | {"intermediate_size": 20, "num_local_experts": 5, "tie_word_embeddings": True},
    ),
    "Qwen3-MoE": ("qwen3_moe", "qwen", QWEN_EXPERTS | {"head_dim": 24, "norm_topk_prob": True}),
    "Qwen3-MoE with balancing": (
        "qwen3_moe",
        "qwen",
        QWEN_EXPERTS
        | {"mlp_only_layers": [1], "output_router_logits": True, "router_aux_loss_coef": 0.3},
    ),
    "LFM2": (
        "lfm2",
        "llama3",
        {"full_attn_idxs": [1], "block_multiple_of": 8, "block_ffn_dim_multiplier": 1.5},
    ),
    "Qwen3.5": (
        "qwen3_5_text",
        "qwen3.5",
        {
            "head_dim": 24,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            # With less, a small head's norm jumps where its output is near 0, and runs drift apart.
            "rms_norm_eps": 0.01,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 10,
            "linear_value_head_dim": 10,
        },
    ),
    "Gemma 4": (
        "gemma4_text",
        "gemma",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 6,
            # With less, runs drift apart as above: the gate of a layer's own input can nearly shut.
            "rms_norm_eps": 0.01,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "final_logit_softcapping": 3.0,
        },
    ),
    "Gemma 4 with experts": (
        "gemma4_text",
        "gemma",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 5,
            "top_k_experts": 2,
            "moe_intermediate_size": 12,
        },
    ),
}


def long_rope(head_width: int) -> dict[str, Any]:
    pairs = range(head_width // 4)
    return rope("longrope", partial_rotary_factor=0.5) | {
        "short_factor": [1 + pair / 2 for pair in pairs],
        "long_factor": [3.0 + pair for pair in pairs],
    }


def config_of(name: str, text: str, **sizes: int) -> tuple[Any, Tokenizer]:
    """Also returns a tokenizer that is trained on `text`."""
    model_type, kind, options = MODELS[name]
    tokenizer = train_tokenizer(kind, text, 420)
    ids = tokenizer.encode(text).ids
    fields: dict[str, Any] = {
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
    fields |= sizes | options
    if model_type == "phi3":
        fields["rope_parameters"] = long_rope(fields["hidden_size"] // 3)
    if model_type == "gemma4_text":
        fields["vocab_size_per_layer_input"] = fields["vocab_size"]
    return AutoConfig.for_model(model_type, **fields), tokenizer


def shaken_model(kind: Any, config: Any) -> Any:
    """Moves every weight away from its initial value, which is often 0 or 1."""
    model = random_model(kind, config, noise=0.15)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "gemma4" in model.config.model_type and "q_norm" in name:
                weight.mul_(0.25)  # It stands for the scale of the scores.
    return model


def save_model(name: str, folder: Path, text: str, **sizes: int) -> Any:
    """Writes a model with a tokenizer trained on `text`, and returns the tokenizer."""
    config, tokenizer = config_of(name, text, **sizes)
    torch.manual_seed(random.Random(name).getrandbits(32))
    shaken_model(AutoModelForCausalLM, config).save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    return tokenizer
