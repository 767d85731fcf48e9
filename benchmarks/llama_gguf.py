"""Converts a Hugging Face Llama folder with a byte-level BPE tokenizer to llama.cpp's format, in BF16."""

import json
import math
from pathlib import Path
from typing import Any

import gguf  # type: ignore[import-not-found, unused-ignore]
import torch
from safetensors.torch import load_file

from results import BenchmarkError

Json = dict[str, Any]


def read_json(file: Path) -> Json:
    content: Json = json.loads(file.read_text(encoding="utf-8"))
    return content


def head_width(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def rope_of(config: Json) -> Json:
    """Gathers the rotary settings, which transformers 4 and 5 keep in different places."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = given.get("type", "default")
    return {"rope_theta": config.get("rope_theta", 10000), "rope_type": kind, **given}


def add_sizes(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(head_width(config))
    writer.add_value_length(head_width(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_width(config))
    writer.add_rope_freq_base(rope_of(config)["rope_theta"])


def add_rope_scaling(writer: gguf.GGUFWriter, config: Json) -> None:
    """llama.cpp takes Llama 3's scaling as a tensor of the divisor of each frequency."""
    rope, width = rope_of(config), head_width(config)
    if rope["rope_type"] == "default":
        return
    if rope["rope_type"] != "llama3":
        raise BenchmarkError(f"cannot convert the rotary scaling '{rope['rope_type']}'")
    frequencies = rope["rope_theta"] ** (-torch.arange(0, width, 2) / width)
    turns = frequencies * rope["original_max_position_embeddings"] / math.tau
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    writer.add_tensor("rope_freqs.weight", (1 / (kept + (1 - kept) / rope["factor"])).numpy())


def splitting_rule(tokenizer: Json) -> str:
    """Gives llama.cpp's name for the way that text is split into words."""
    whole = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(step.get("type") for step in whole.get("pretokenizers", [whole]))
    if tokenizer["model"]["type"] == "BPE":
        if steps == ("ByteLevel",):
            return "gpt-2"
        if steps == ("Digits", "ByteLevel"):
            return "smollm"
        if steps == ("Split", "ByteLevel") and tokenizer["model"].get("ignore_merges"):
            return "llama-bpe"
    raise BenchmarkError("can only convert the byte-level BPE tokenizers of GPT-2, SmolLM and Llama 3")


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting_rule(tokenizer))
    entries = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(config["vocab_size"])]
    for text, index in tokenizer["model"]["vocab"].items():
        entries[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = added["content"], kind
    writer.add_token_list([text for text, _ in entries])
    writer.add_token_types([kind for _, kind in entries])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    ends = config["eos_token_id"]
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(ends[0] if isinstance(ends, list) else ends)
    # Only a template puts a token before the text.
    writer.add_add_bos_token("SpecialToken" in json.dumps(tokenizer.get("post_processor")))


def add_weights(writer: gguf.GGUFWriter, config: Json, files: list[Path]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in files:
        for name, weight in load_file(file).items():
            if name.endswith("inv_freq") or (name == "lm_head.weight" and config.get("tie_word_embeddings")):
                continue
            new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if new_name is None:
                raise BenchmarkError(f"{file}: llama.cpp has no place for the tensor {name}")
            if ".q_proj." in name or ".k_proj." in name:
                # transformers rotates a head's halves against each other, and llama.cpp its neighbours.
                weight = weight.unflatten(0, (-1, 2, head_width(config) // 2)).transpose(1, 2).flatten(0, 2)
            if weight.dim() == 1:
                writer.add_tensor(new_name, weight.float().numpy())
            else:
                raw = weight.bfloat16().contiguous().view(torch.uint8).numpy()
                writer.add_tensor(new_name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)


def convert(folder: Path, out: Path) -> None:
    config = read_json(folder / "config.json")
    files = sorted(folder.glob("*.safetensors"))
    if config.get("model_type") != "llama" or not files:
        raise BenchmarkError(f"{folder} does not hold a Llama model in safetensors files")
    writer = gguf.GGUFWriter(out, "llama")
    add_sizes(writer, config)
    add_rope_scaling(writer, config)
    add_tokenizer(writer, config, read_json(folder / "tokenizer.json"))
    add_weights(writer, config, files)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
