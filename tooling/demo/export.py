"""Writes the trained weights, the tokenizer and the chat template as one GGUF file."""

import argparse
import json
import re
from pathlib import Path

import torch
from gguf import GGMLQuantizationType, GGUFValueType, GGUFWriter, LlamaFileType, TokenType, quantize
from torch import Tensor

import config as c

ARCHITECTURE = "qwen4exp"
PAIRS = c.ROPE_WIDTH // 2
DIMENSIONS: dict[str, int | float | list[int]] = {
    "block_count": c.LAYERS + 1,
    "nextn_predict_layers": 1,
    "context_length": 32768,
    "embedding_length": c.WIDTH,
    "hyper_connection.count": c.STREAMS,
    "hyper_connection.low_rank": c.STREAM_RANK,
    "full_attention_interval": c.LAYERS,
    "attention.layer_norm_rms_epsilon": c.EPSILON,
    "attention.head_count": c.HEADS,
    "attention.head_count_kv": c.KV_HEADS,
    "attention.key_length": c.HEAD_WIDTH,
    "attention.value_length": c.HEAD_WIDTH,
    "attention.compress_ratios": [0] * (c.LAYERS - 1) + [c.BLOCK] * 2,
    "attention.indexer.head_count": c.INDEX_HEADS,
    "attention.indexer.key_length": c.INDEX_WIDTH,
    "attention.indexer.top_k": c.BLOCKS_KEPT * c.BLOCK,
    "rope.dimension_count": c.ROPE_WIDTH,
    "rope.dimension_sections": [*(len(range(axis, PAIRS, 3)) for axis in range(3)), 0],
    "rope.freq_base": c.ROPE_BASE,
    "ssm.group_count": c.DELTA_KEY_HEADS,
    "ssm.time_step_rank": c.DELTA_HEADS,
    "ssm.state_size": c.DELTA_WIDTH,
    "ssm.inner_size": c.DELTA_HEADS * c.DELTA_WIDTH,
    "ssm.conv_kernel": c.CONV_TAPS,
    "expert_count": c.EXPERTS,
    "expert_used_count": c.EXPERTS_USED,
    "expert_feed_forward_length": c.EXPERT_WIDTH,
    "expert_shared_feed_forward_length": c.EXPERT_WIDTH,
    "embedding_length_per_layer_input": c.NGRAM_WIDTH,
    "ple.layers": [c.NGRAM_LAYER],
    "ple.ngram_size": len(c.NGRAM_MULTIPLIERS),
    "ple.heads_per_ngram": len(c.NGRAM_ROWS) // 2,
    "ple.conv_kernel": c.CONV_TAPS,
    "ple.eos_token_id": c.END_OF_TEXT,
    "ple.image_token_id": c.IMAGE,
}
HASHING = {
    "ple.layer_multipliers": c.NGRAM_MULTIPLIERS,
    "ple.head_vocab_sizes": c.NGRAM_ROWS,
    "ple.head_offsets": c.NGRAM_OFFSETS,
}
# From a parameter's path in the model to its tensor's name.
RENAMES = [
    (r"(mixer|experts)\.", ""),
    (r"^ngrams\.ple", f"blk.{c.NGRAM_LAYER}.ple"),
    (r"^ngrams\.", ""),
    (r"^nextn", f"blk.{c.LAYERS}.nextn"),
    (r"\.(norm|down|up|inject)$", r"_\1"),
    (r"$", ".weight"),
    (r"ssm_a_log\.weight", "ssm_a"),
    (r"ssm_dt\.weight", "ssm_dt.bias"),
]


def add_description(writer: GGUFWriter) -> None:
    writer.add_name("moraine-demo")
    writer.add_description("A demo: it recites WordNet's definitions of common English nouns.")
    writer.add_string("general.notice", c.MODEL.with_name("NOTICE").read_text())
    writer.add_file_type(LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(2)
    writer.add_float32("general.sampling.temp", 0.7)
    writer.add_int32("general.sampling.top_k", 20)
    writer.add_float32("general.sampling.top_p", 0.9)
    for key, value in DIMENSIONS.items():
        kind = GGUFValueType.UINT32 if isinstance(value, int) else GGUFValueType.get_type(value)
        writer.add_key_value(f"{ARCHITECTURE}.{key}", value, kind)
    for key, values in HASHING.items():
        name = f"{ARCHITECTURE}.{key}"
        writer.add_key_value(name, values, GGUFValueType.ARRAY, GGUFValueType.UINT64)


def add_tokenizer(writer: GGUFWriter) -> None:
    bpe = json.loads((c.WORK / "tokenizer.json").read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get) + c.SPECIAL_TOKENS)
    writer.add_token_types(
        [TokenType.NORMAL] * len(bpe["vocab"])
        + [TokenType.CONTROL] * len(c.CONTROL_TOKENS)
        + [TokenType.USER_DEFINED] * len(c.MARKUP_TOKENS)
    )
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(c.END_OF_TEXT)
    writer.add_pad_token_id(c.END_OF_TEXT)
    writer.add_eos_token_id(c.TURN_END)
    writer.add_add_bos_token(False)
    writer.add_chat_template(c.TEMPLATE.read_text())


def stored_type(name: str) -> GGMLQuantizationType:
    if re.search(r"norm|conv1d|ssm_a$|ssm_dt", name):
        return GGMLQuantizationType.F32
    if re.search(r"hc_|gate_inp|indexer|ssm_alpha|ssm_beta", name):
        return GGMLQuantizationType.BF16
    return GGMLQuantizationType.Q8_0


def tensor_name(path: str) -> str:
    for pattern, replacement in RENAMES:
        path = re.sub(pattern, replacement, path)
    return path


def add_weight(writer: GGUFWriter, name: str, weight: Tensor, exact: bool) -> None:
    if name.endswith("ssm_a"):
        weight = -weight.exp()
    if re.search("norm|inp_shexp", name):
        weight = weight.flatten()
    kind = GGMLQuantizationType.F32 if exact else stored_type(name)
    writer.add_tensor(name, quantize(weight.numpy(), kind), raw_dtype=kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, default=c.WORK / "weights.pt")
    parser.add_argument("--out", type=Path, default=c.MODEL)
    parser.add_argument("--f32", action="store_true", help="do not quantise")
    args = parser.parse_args()

    writer = GGUFWriter(args.out, ARCHITECTURE)
    add_description(writer)
    add_tokenizer(writer)
    for path, weight in torch.load(args.weights).items():
        add_weight(writer, tensor_name(path), weight.float(), exact=args.f32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    print(f"{args.out}: {args.out.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
