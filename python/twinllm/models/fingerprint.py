"""A name for a model's config and weights, whatever files they are stored in."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from twinllm.models.source import ModelSource
from twinllm.models.weights import CheckpointWeights

# They say how a checkpoint was saved, and change nothing that it computes.
_INCIDENTAL_KEYS = {"_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache"}
_MAX_THREADS = 16


def fingerprint(
    source: ModelSource, load_format: str, device: torch.device, *, most_bytes: int | None = None
) -> str:
    """Reads every weight once, since a fine-tune may differ from its base in any one of them.

    With `most_bytes` it reads only the start of each.
    """
    config = {key: value for key, value in source.config.items() if key not in _INCIDENTAL_KEYS}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True, default=repr).encode())
    if load_format == "dummy":
        digest.update(device.type.encode())  # Each kind of device has its own random numbers.
    else:
        weights = CheckpointWeights(source, safetensors_only=load_format == "safetensors")
        digest_of, names = partial(_digest, weights, most_bytes), sorted(weights.names)
        if most_bytes is None:
            with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_THREADS)) as threads:
                digest.update(b"".join(threads.map(digest_of, names)))
        else:
            with weights.files_kept_open():
                digest.update(b"".join(map(digest_of, names)))
    return digest.hexdigest()[:32]


def _digest(weights: CheckpointWeights, most_bytes: int | None, name: str) -> bytes:
    tensor = weights.mapped(name)
    digest = hashlib.sha256(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
    digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8)[:most_bytes].numpy().data)
    return digest.digest()
