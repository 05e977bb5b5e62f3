"""Records MXNet's pooling into `tests/data/mxnet.json`.

MXNet 1.9.1 needs Python 3.9 and NumPy below 1.24:

    python3.9 -m pip install mxnet==1.9.1 "numpy<1.24" && python3.9 tests/interop/record_mxnet.py
"""

import json
from pathlib import Path

import mxnet as mx
import numpy as np

rng = np.random.default_rng(0)


def ints(low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def record(number):
    rank, kind = number % 3 + 1, ("max", "avg", "sum", "lp", "avg", "lp", "max")[number % 7]
    kernel = ints(1, (4, 3, 2)[rank - 1], rank)
    attrs = {"pool_type": kind, "kernel": kernel}
    if rng.random() < 0.15:
        attrs["global_pool"] = True
    else:
        attrs["pad"] = tuple(int(rng.integers(k)) for k in kernel)
        attrs["pooling_convention"] = str(rng.choice(["valid", "full"]))
        if rng.random() < 0.8:
            attrs["stride"] = ints(1, 3, rank)
    if kind == "lp":
        attrs["p_value"] = int(rng.integers(1, 4))
    if kind == "avg" and rng.random() < 0.6:
        attrs["count_include_pad"] = bool(rng.integers(2))
    shape = (1, 2, *ints(*((5, 9), (3, 5), (2, 3))[rank - 1], rank))
    if rng.random() < 0.2:
        attrs["layout"], shape = ("NWC", "NHWC", "NDHWC")[rank - 1], (1, *shape[2:], 2)
    x = rng.integers(-4, 6, shape)
    symbol = mx.sym.Pooling(mx.sym.var("data"), **attrs)
    (y,) = symbol.eval(data=mx.nd.array(x))
    return {
        "attrs": json.loads(symbol.tojson())["nodes"][1]["attrs"],
        "x": x.tolist(),
        # MXNet marks a window without cells by -FLT_MAX or NaN, which become null.
        "y": np.where(abs(y.asnumpy()) < 1e30, y.asnumpy().astype(float).round(5), None).tolist(),
    }


rows = ",\n".join(json.dumps(record(number), separators=(",", ":")) for number in range(84))
(Path(__file__).parents[1] / "data" / "mxnet.json").write_text(f"[\n{rows}\n]\n")
