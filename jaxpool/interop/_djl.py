"""The `Pool` blocks of the Deep Java Library, which run on MXNet."""

from collections.abc import Sequence

from jaxpool._geometry.arguments import Sizes
from jaxpool.interop._fields import Fields
from jaxpool.interop._mxnet import global_pool, windowed_pool
from jaxpool.interop._pool import Pool

_KINDS = ["max", "avg", "lp", "global_max", "global_avg", "global_lp"]


def from_djl(
    kind: str,
    kernel: Sequence[int] | None = None,
    stride: Sizes | None = None,
    pad: Sizes | None = None,
    convention: str = "VALID",
    *,
    count_include_pad: bool = True,
    p: int = 2,
) -> Pool:
    """A DJL `Pool` block, on channels-first arrays. Global pools keep their axes.

    Args:
        kind: `"max"`, `"avg"` or `"lp"`, or one of these after `"global_"`.
        kernel: The window, with one entry per pooled axis.
        stride: The step between windows; by default, the kernel.
        pad: The padding on both sides of each axis.
        convention: `"VALID"`, or `"FULL"` to keep a last, partial window.
        count_include_pad: Whether an average counts the padding.
        p: The whole exponent of an Lp pool, which takes no absolute value.
    """
    fields = Fields(locals())
    kind, p = fields.choice("kind", _KINDS), fields.size("p")
    convention = fields.choice("convention", ["valid", "full"])
    if kind.startswith("global_"):
        if given := [name for name in ("kernel", "stride", "pad") if name in fields]:
            raise ValueError(f"A {kind} pool takes no `{given[0]}`.")
        return global_pool(kind.removeprefix("global_"), p)
    if not isinstance(fields.get("kernel"), tuple):
        raise ValueError(f"`kernel`={kernel!r} does not say how many axes to pool. Give a tuple.")
    window = fields.sizes("kernel", None)
    return windowed_pool(
        kind,
        p,
        convention,
        fields.flag("count_include_pad", True),
        pool_size=window,
        strides=fields.sizes("stride", len(window), window),
        padding=fields.sizes("pad", len(window), 0, least=0),
        data_format="channels_first",
    )
