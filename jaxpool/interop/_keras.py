"""Keras's eighteen pooling layers."""

import re
from typing import Any

from jaxpool.interop._fields import Fields, from_json, plain
from jaxpool.interop._pool import Pool, as_pool

_CLASS = re.compile(r"(global|adaptive|)(max|average|avg)pool(?:ing)?([123])d")


def from_keras(layer: Any) -> Pool:
    """A Keras pooling layer, in its own `data_format`. Float inputs are cast to its dtype policy.

    Args:
        layer: The layer, or its `{"class_name": ..., "config": ...}` as a mapping or JSON text.
    """
    from jaxpool import linen

    if hasattr(layer, "get_config"):
        config = {**layer.get_config(), "autocast": getattr(layer, "autocast", True)}
        layer = {"class_name": type(layer).__name__, "config": config}
    fields = Fields(from_json(layer))
    name = fields.get("class_name")
    if not (found := _CLASS.fullmatch(str(name).lower())):
        raise ValueError(f"`class_name`={name!r} is not one of Keras's pooling layers.")
    scope, kind, rank = found.groups()
    ours = getattr(linen, f"{scope.title()}{'Max' if kind == 'max' else 'Average'}Pooling{rank}D")
    given = from_json(fields.raw("config") or {})
    config = {key.lower(): plain(value) for key, value in given.items() if key.lower() != "name"}
    for size in {"pool_size", "strides", "output_size"} & config.keys():
        if config[size] is not None:
            Fields(config).sizes(size, int(rank))
    return as_pool(ours.from_config({"autocast": True, **config}, parent=None))
