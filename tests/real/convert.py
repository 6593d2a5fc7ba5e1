"""Download Granite 4.0 350M and write it as GGUF. llama.cpp's own converter would need torch.

Usage: convert.py FILE [Q8_0|F16]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import ml_dtypes  # noqa: F401  Without it, numpy cannot read bfloat16.
import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, SpecialVocab, TokenType, quantize
from huggingface_hub import snapshot_download
from safetensors import safe_open

MODEL = "ibm-granite/granite-4.0-350m"
# GGUF's name -> the key in config.json.
COUNTS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "shared_intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
}
FACTORS = {
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "logit_scale": "logits_scaling",
    "residual_scale": "residual_multiplier",
    "rope.freq_base": "rope_theta",
}
# A layer's tensors that only change their names.
RENAMED = {
    "attn_norm": "input_layernorm",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_down": "shared_mlp.output_linear",
}


def tensors(file, config):
    def read(name):
        return file.get_tensor(f"model.{name}.weight").astype(np.float32)

    yield "token_embd", read("embed_tokens")
    yield "output_norm", read("norm")
    # Rotary embeddings pair row i of a head with row i + half in the source, and with its neighbour in llama.cpp.
    head_size = config["hidden_size"] // config["num_attention_heads"]
    paired = np.arange(head_size).reshape(2, -1).T.ravel()
    for number in range(config["num_hidden_layers"]):
        source, target = f"layers.{number}", f"blk.{number}"
        for new, old in RENAMED.items():
            yield f"{target}.{new}", read(f"{source}.{old}")
        for part in "qk":
            rows = read(f"{source}.self_attn.{part}_proj")
            yield f"{target}.attn_{part}", rows[(np.arange(0, len(rows), head_size)[:, None] + paired).ravel()]
        fused = read(f"{source}.shared_mlp.input_linear")
        yield f"{target}.ffn_gate", fused[: len(fused) // 2]
        yield f"{target}.ffn_up", fused[len(fused) // 2 :]


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {number: (text, TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        tokens[token["id"]] = token["content"], TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
    texts, types = zip(*(tokens[number] for number in range(len(tokens))), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(texts)
    writer.add_token_types(types)
    # The merges, the special tokens and the chat template.
    SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def convert(folder, target, quantisation):
    config = json.loads((folder / "config.json").read_bytes())
    # The config names a hybrid architecture, but this size has neither Mamba layers nor experts.
    writer = GGUFWriter(target, "granite")
    for name, key in COUNTS.items():
        writer.add_uint32(f"granite.{name}", config[key])
    for name, key in FACTORS.items():
        writer.add_float32(f"granite.{name}", config[key])
    add_tokenizer(writer, folder)
    with safe_open(folder / "model.safetensors", "numpy") as file:
        for name, values in tensors(file, config):
            kind = quantisation if values.ndim == 2 else GGMLQuantizationType.F32
            writer.add_tensor(f"{name}.weight", quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(file, quantisation="Q8_0"):
    target = Path(file)
    # An interrupted conversion must leave nothing that looks finished.
    with TemporaryDirectory(dir=target.parent) as scratch:
        folder = Path(snapshot_download(MODEL, local_dir=scratch))
        convert(folder, folder / target.name, GGMLQuantizationType[quantisation])
        (folder / target.name).replace(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
