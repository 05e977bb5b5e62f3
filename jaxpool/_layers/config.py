"""A layer's arguments as the JSON that Keras reads and writes."""

import math
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

_WITHOUT_EFFECT = ("trainable", "activity_regularizer", "batch_input_shape", "input_shape")


def written(arguments: Mapping[str, object], name: str | None) -> dict[str, object]:
    config = {key: _plain(value) for key, value in arguments.items()}
    if config.get("dtype") == "float32":
        config["autocast"] = True
    return config if name is None else {"name": name, **config}


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(entry) for entry in value]
    return "inf" if value == math.inf else value


def read(config: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    if not isinstance(config, Mapping):
        given = type(config).__name__
        raise TypeError(f"`config` must be a mapping, as from `get_config`, but got a {given}.")
    arguments = {k: untagged(v) for k, v in config.items() if k not in _WITHOUT_EFFECT}
    dtype = compute_dtype(arguments.pop("dtype", None))
    # Keras writes float32 for every layer that was given no policy, so alone it asks for no cast.
    if arguments.pop("autocast", dtype != "float32"):
        arguments["dtype"] = dtype
    if arguments.get("p") == "inf":
        arguments["p"] = math.inf
    if unknown := [key for key in arguments if key not in known]:
        raise ValueError(
            f"The config holds {reprlib.repr(unknown)}, which this layer does not take."
        )
    return arguments


def untagged(value: object) -> Any:
    """The entries of a tuple, which Keras's JSON tags in one of three ways; or else `value`."""
    if not (isinstance(value, Mapping) and value.get("class_name") == "__tuple__"):
        return value
    entries = value.get("items", value.get("config", value))
    return entries.get("value", value) if isinstance(entries, Mapping) else entries


def compute_dtype(policy: object) -> Any:
    if isinstance(policy, Mapping) and isinstance(policy.get("config"), Mapping):
        policy = policy["config"].get("name", policy)
    return policy.removeprefix("mixed_") if isinstance(policy, str) else policy
