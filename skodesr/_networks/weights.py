"""Weight files: half-precision safetensors, with the network's configuration as JSON metadata."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from skodesr._data.files import write_atomically

FORMAT_VERSION = 1


class Network(nn.Module):
    """A network that a weight file can hold. `config` is a dataclass of plain values."""

    kind: str
    config_type: Callable[..., Any]

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def save_network(network: Network, path: Path, training: dict[str, Any]) -> None:
    header = {
        "format": FORMAT_VERSION,
        "kind": network.kind,
        "config": asdict(network.config),
        "training": training,
    }
    tensors = {
        name: tensor.detach().to("cpu", torch.float16) for name, tensor in network.state_dict().items()
    }
    header["sha256"] = _digest(header, tensors)
    write_atomically(path, save(tensors, metadata={"skodesr": json.dumps(header)}))


def _digest(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(json.dumps([header["kind"], header["config"]], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].contiguous().numpy().tobytes())
    return digest.hexdigest()


def find_weights(weights: str | os.PathLike[str]) -> Path:
    """The file behind a bundled model's name, or a path."""
    package = Path(__file__).parents[1]
    # An installed package holds the folder; in a checkout it lies beside the package.
    folder = package / "pretrained" if (package / "pretrained").is_dir() else package.parent / "pretrained"
    bundled = dict(sorted((path.stem, path) for path in folder.glob("*.safetensors")))
    path = bundled.get(weights, Path(weights)) if isinstance(weights, str) else Path(weights)
    if not path.is_file():
        raise FileNotFoundError(
            f"weights={os.fspath(weights)!r} is neither a file nor a bundled model ({', '.join(bundled)})."
        )
    return path


def load_network(network_type: Any, weights: str | os.PathLike[str], device: str = "cpu") -> Any:
    """The network in a weight file, ready for inference. It is cached, so do not change it.

    As for `isinstance`, the type may be a tuple of several.
    """
    path = find_weights(weights).resolve()
    return _load(
        network_type if isinstance(network_type, tuple) else (network_type,),
        path,
        path.stat().st_mtime_ns,
        device,
    )


@lru_cache(maxsize=8)
def _load(types: tuple[type[Network], ...], path: Path, modified: int, device: str) -> Network:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["skodesr"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, kind = int(header["format"]), header["kind"]
        if version <= FORMAT_VERSION:
            _check_whole(header, tensors)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or was not written by skodesr's pretraining: {error}"
        ) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has weight format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade skodesr."
        )
    network_type = next((option for option in types if option.kind == kind), None)
    if network_type is None:
        raise ValueError(f"{path} holds a {kind!r} network, and this estimator needs {types[0].kind!r}.")
    try:
        with torch.random.fork_rng(devices=[]):  # initialising layers draws from the global generator
            network = network_type(network_type.config_type(**header["config"]))
        network.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError, ArithmeticError, AssertionError) as error:
        raise ValueError(f"{path} is damaged: its weights do not match its configuration.") from error
    return network.to(usable_device(device)).eval().requires_grad_(False)


def _check_whole(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """A file need not have a checksum. One without is at least checked for values that no training leaves."""
    if "sha256" in header and header["sha256"] != _digest(header, tensors):
        raise ValueError("its content does not match its checksum.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("some of its weights are not finite.")


def usable_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch asserts when built without CUDA
        raise ValueError(
            f"device={name!r} is not available here; 'cpu' always is. Torch says: {error}"
        ) from error
