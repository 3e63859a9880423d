"""Downloads ibm-granite/granite-4.0-350m and writes it for llama.cpp, in Q8_0, to the file that is named.

conda-forge's llama.cpp has no converter, and llama.cpp's own needs torch.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf  # type: ignore[import-not-found, unused-ignore]
import numpy as np  # type: ignore[import-not-found, unused-ignore]
from huggingface_hub import snapshot_download  # type: ignore[import-not-found, unused-ignore]

# Each of the writer's `add_` methods, and the key of config.json that it takes.
SETTINGS = {
    "block_count": "num_hidden_layers",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "shared_intermediate_size",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
    "vocab_size": "vocab_size",
    "attention_scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "bos_token_id": "bos_token_id",
    "eos_token_id": "eos_token_id",
}


def describe_tokenizer(writer: Any, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for token in tokenizer["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_add_bos_token(False)
    writer.add_chat_template((folder / "chat_template.jinja").read_text())


def stored(path: Path) -> Iterator[tuple[str, Any]]:
    """The tensors of a safetensors file. They are bfloat16, which numpy lacks: the upper half of a float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            low, high = entry["data_offsets"]
            upper = np.frombuffer(data[start + low : start + high], np.uint16)
            yield name, (upper.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def rearranged(name: str, tensor: Any, config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """llama.cpp pairs each head's rotary rows, and keeps the gate apart from the up projection."""
    if "q_proj" in name or "k_proj" in name:
        heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
        yield name, tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    elif "input_linear" in name:
        for part, half in zip(("gate_proj", "up_proj"), np.split(tensor, 2), strict=True):
            yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
    else:
        yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def main(out: str) -> None:
    wanted = ["*.json", "*.safetensors", "*.jinja"]
    folder = Path(snapshot_download("ibm-granite/granite-4.0-350m", allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(out, "granite")
    writer.add_name("granite-4.0-350m")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    for setting, key in SETTINGS.items():
        getattr(writer, f"add_{setting}")(config[key])
    describe_tokenizer(writer, folder)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for original in stored(folder / "model.safetensors"):
        for name, part in rearranged(*original, config):
            ours, tensor = names.get_name(name, try_suffixes=(".weight",)), np.ascontiguousarray(part)
            if tensor.ndim == 1:
                writer.add_tensor(ours, tensor)
            else:
                writer.add_tensor(ours, gguf.quants.quantize(tensor, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
