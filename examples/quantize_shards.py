"""Quantizes a safetensors checkpoint shard by shard, on a Dask cluster. It needs the extra `models`.

The encoder travels as a pickle, and each worker compiles it for its own CPU. All give the same bytes.
"""

import argparse
import functools
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from distributed import Client
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import qcc

BLOCKS = {
    **dict.fromkeys(("q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "mxfp4", "iq4_nl"), 32),
    **dict.fromkeys(("q6_k", "q5_k", "q4_k", "q3_k", "q2_k", "iq4_xs"), 256),
}
FLOATS = ("float32", "float16", "bfloat16")
# A checkpoint does not say which of its matrices are embeddings, but for their names.
EMBEDDING = re.compile(r"embed|\b(wte|wpe|shared|relative_attention_bias)\.weight")


def quantize_shard(shard: Path, folder: Path, format: str, encode: Any) -> dict[str, int]:
    """Writes the shard into `folder`, and gives the bytes of each of its tensors."""
    import ml_dtypes  # noqa: F401  (it gives the worker's NumPy the bfloat16 that safetensors asks for)

    try:
        given = load_file(shard)
    except (SafetensorError, AttributeError) as error:  # the second is for a type that NumPy lacks
        raise ValueError(f"{shard.name}: {error}") from None
    tensors = {}
    for name, tensor in given.items():
        is_matrix = name.endswith(".weight") and tensor.ndim == 2 and not EMBEDDING.search(name)
        if is_matrix and tensor.shape[1] % BLOCKS[format] == 0:
            if tensor.dtype.name not in FLOATS:  # such as codes, whose scales are in another tensor
                raise ValueError(f"{name} is {tensor.dtype}, not one of {', '.join(FLOATS)}")
            try:
                encoded = encode(tensor)
            except qcc.BoundsError as error:
                raise ValueError(f"{name} has a weight that {format} cannot hold ({error})") from None
            # The name that a layer of qcc.torch.quantize_ gives its bytes.
            tensors[f"{name.removesuffix('weight')}{format}_w"] = encoded
        else:
            tensors[name] = tensor
    save_file(tensors, folder / shard.name, {"format": "pt"})
    return {name: tensor.nbytes for name, tensor in tensors.items()}


def quantize(source: Path, target: Path, format: str, client: Client | None) -> int:
    """Gives the bytes written. `target` appears only once it is whole. With no client, this process works."""
    shards = sorted(source.resolve().glob("*.safetensors"))
    if not shards:
        raise ValueError("it has no .safetensors files")
    if target.exists():
        raise ValueError(f"{target} exists already")
    encode = qcc.compile("use std")[f"{format}_encode"]
    with tempfile.TemporaryDirectory(dir=target.resolve().parent) as scratch:
        folder = Path(scratch, "shards")
        folder.mkdir()
        task = functools.partial(quantize_shard, folder=folder, format=format, encode=encode)
        sizes = client.gather(client.map(task, shards, pure=False)) if client else list(map(task, shards))
        places: dict[str, str] = {}
        for shard, found in zip(shards, sizes, strict=True):
            for name in found:
                if places.setdefault(name, shard.name) != shard.name:
                    raise ValueError(f"{places[name]} and {shard.name} both have {name}")
        total = sum(sum(found.values()) for found in sizes)
        index = {"metadata": {"total_size": total}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1, sort_keys=True))
        folder.rename(target)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("source", type=Path, help="a folder of .safetensors files")
    add("target", type=Path, help="the folder to make; the workers must see both")
    add("--format", choices=list(BLOCKS), default="q4_0")
    add("--workers", type=int, default=2, help="of a local cluster, or 0 for none (default: 2)")
    add("--scheduler", metavar="ADDRESS", help="of a running cluster, in place of a local one")
    arguments = parser.parse_args()
    if arguments.workers < 0:
        parser.error("--workers cannot be negative")
    client = None
    try:
        if arguments.scheduler:
            client = Client(arguments.scheduler)
        elif arguments.workers:
            client = Client(n_workers=arguments.workers, threads_per_worker=1, dashboard_address=None)
        total = quantize(arguments.source, arguments.target, arguments.format, client)
    except (OSError, ValueError, SafetensorError, qcc.Error) as error:
        sys.exit(f"cannot quantize {arguments.source}: {error}")
    finally:
        if client:
            client.close()
    print(f"{arguments.target} holds {total:,} bytes of tensors")


if __name__ == "__main__":
    main()
