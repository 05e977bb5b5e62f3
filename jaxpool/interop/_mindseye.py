"""MindsEye's `MaxPoolLayer`, whose `width` and `strideX` lie on axis 1 of NHWC arrays."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxpool.interop._fields import Fields, from_json
from jaxpool.interop._pool import Pool, as_pool, call

_CLASS = "com.simiacryptus.mindseye.layers.tensorflow.MaxPoolLayer"


def from_mindseye(json: str | bytes | Mapping[str, Any]) -> Pool:
    """A `MaxPoolLayer`, from its JSON as text or a mapping. Missing keys are a new layer's."""
    fields = Fields(from_json(json))
    fields.choice("class", [_CLASS.lower()], _CLASS)
    fields.refuse_blanks("width", "height", "strideX", "strideY", "padding")
    pool = call(
        "max_pool",
        pool_size=(fields.size("width", 2), fields.size("height", 2)),
        strides=(fields.size("strideX", 2), fields.size("strideY", 2)),
        padding=fields.choice("padding", ["same", "valid"], "same"),
    )
    labels = {
        name: str(fields.raw(name)) for name in ("id", "name") if fields.raw(name) is not None
    }
    frozen = fields.flag("isFrozen")
    fields.refuse_options()
    return replace(pool, labels=(*labels.items(), ("isFrozen", frozen)))


def to_mindseye(pool: Any) -> dict[str, Any]:
    """The `MaxPoolLayer` for a 2-D, channels-last max pool, ready for `json.dumps`.

    Args:
        pool: A jaxpool layer or an imported pool. One from `from_mindseye` keeps its id and name.
    """
    name, pool = getattr(pool, "name", None), as_pool(pool)
    arguments = dict(pool.arguments)
    window, strides = arguments.pop("pool_size", ()), arguments.pop("strides", ())
    if pool.function != "max_pool" or len(window) != 2:
        raise ValueError(f"A MaxPoolLayer is a `max_pool` over two axes, but `pool` is {pool!r}.")
    padding = arguments.pop("padding", "valid")
    if padding not in ("same", "valid"):
        arguments["padding"] = padding
    if arguments:
        raise ValueError(f"A MaxPoolLayer cannot express {arguments}.")
    return {
        "class": _CLASS,
        "id": str(uuid.uuid4()),
        "isFrozen": False,
        "name": name or "MaxPoolLayer",
        **dict(pool.labels),
        "width": window[0],
        "height": window[1],
        "strideX": strides[0],
        "strideY": strides[1],
        "padding": padding.upper(),
    }
