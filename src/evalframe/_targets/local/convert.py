"""SmolLM2's published weights as an 8-bit GGUF file, with NumPy in place of PyTorch."""

import json
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

SOURCE_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def convert(source: Path, destination: Path) -> None:
    """Write the model whose `SOURCE_FILES` lie in `source`, holding one tensor at a time."""
    config = _read(source / "config.json")
    weights = _bfloat16_tensors(source / "model.safetensors")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    writer = gguf.GGUFWriter(destination, "llama")
    try:
        _add_architecture(writer, config)
        _add_tokenizer(writer, source, config)
        for name, bits in weights.items():
            kind = _precision(bits)
            block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            writer.add_tensor_info(
                names.get_name(name, try_suffixes=(".weight",)) or name,
                bits.shape,
                np.dtype(np.float32),
                bits.size // block * block_bytes,
                raw_dtype=kind,
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, bits in tqdm(weights.items(), desc="Converting", unit="tensor", leave=False):
            # A bfloat16 is the upper half of a float32.
            values = np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
            if count := heads.get(name.split(".")[-2]):
                values = _pair_rotary_rows(values, count)
            writer.write_tensor_data(gguf.quantize(values, _precision(bits)))
    finally:
        writer.close()


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _precision(tensor: NDArray[Any]) -> gguf.GGMLQuantizationType:
    kinds = gguf.GGMLQuantizationType
    return kinds.Q8_0 if tensor.ndim == 2 else kinds.F32


def _bfloat16_tensors(path: Path) -> dict[str, NDArray[np.uint16]]:
    """Map a safetensors file as raw bits. Its own library can't give NumPy a bfloat16."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        index = json.loads(file.read(length))
    index.pop("__metadata__", None)
    if other := {entry["dtype"] for entry in index.values()} - {"BF16"}:
        raise ValueError(f"Expected bfloat16 weights in {path}, got {', '.join(sorted(other))}.")
    data = np.asarray(np.memmap(path, dtype="<u2", mode="r", offset=8 + length))
    return {
        name: data[slice(*(byte // 2 for byte in entry["data_offsets"]))].reshape(entry["shape"])
        for name, entry in index.items()
    }


def _pair_rotary_rows(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates a head's row i with row i + half; llama.cpp rotates neighbours."""
    order = np.arange(len(matrix)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return matrix[order.ravel()]


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for add, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(source / "tokenizer.json")
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    numbers = range(len(tokens))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in control else gguf.TokenType.NORMAL for n in numbers]
    )
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # the chat template writes it
    writer.add_chat_template(_read(source / "tokenizer_config.json")["chat_template"])
