"""A layer's arguments as the JSON that Keras reads and writes."""

import math
from collections.abc import Collection, Mapping
from typing import Any

_WITHOUT_EFFECT = ("trainable", "batch_input_shape", "input_shape")


def written(arguments: dict[str, Any], name: str | None) -> dict[str, Any]:
    config = {key: _plain(value) for key, value in arguments.items()}
    if config.get("dtype") == "float32":
        config["autocast"] = True
    return config if name is None else {"name": name, **config}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(entry) for entry in value]
    return "inf" if value == math.inf else value


def read(config: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    if not isinstance(config, Mapping):
        raise TypeError(f"`config` must be a mapping, as from `get_config`, but got {config!r}.")
    arguments = {key: value for key, value in config.items() if key not in _WITHOUT_EFFECT}
    dtype = _compute_dtype(arguments.pop("dtype", None))
    # Keras writes float32 for every layer that was given no policy, so alone it asks for no cast.
    if arguments.pop("autocast", dtype != "float32"):
        arguments["dtype"] = dtype
    if arguments.get("p") == "inf":
        arguments["p"] = math.inf
    if unknown := [key for key in arguments if key not in known]:
        raise ValueError(f"The config holds {unknown}, which this layer does not take.")
    return arguments


def _compute_dtype(policy: Any) -> Any:
    if isinstance(policy, Mapping):
        policy = policy.get("config", {}).get("name", policy)
    return policy.removeprefix("mixed_") if isinstance(policy, str) else policy
