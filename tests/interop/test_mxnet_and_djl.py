"""Against results that `record_mxnet.py` took from MXNet 1.9.1."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxpool.interop import from_djl, from_mxnet

RECORDS = json.loads((Path(__file__).parents[1] / "data" / "mxnet.json").read_text())


@pytest.mark.parametrize("record", RECORDS)
def test_recorded(record):
    attrs, expected = record["attrs"], np.array(record["y"], float)
    pool = from_mxnet(attrs)
    result = np.asarray(pool(np.float32(record["x"])))
    assert result.shape == expected.shape
    assert_allclose(result[~np.isnan(expected)], expected[~np.isnan(expected)], atol=2e-5)
    values = {
        k: v if v.isalpha() and v not in ("True", "False") else ast.literal_eval(v)
        for k, v in attrs.items()
    }
    assert from_mxnet(values) == pool
    if "layout" in values or values["pool_type"] == "sum":
        return
    kind, p = values["pool_type"], values.get("p_value", 2)
    if values.get("global_pool"):
        assert from_djl(f"global_{kind}", p=p) == pool
    else:
        placing = (
            values["kernel"],
            values.get("stride", 1),
            values["pad"],
            values["pooling_convention"],
        )
        assert (
            from_djl(kind, *placing, count_include_pad=values.get("count_include_pad", True), p=p)
            == pool
        )


def test_default_strides():
    x = np.float32([[[1, 4, 2, 3]]])
    assert from_mxnet({"kernel": "(2,)"})(x).tolist() == [[[4, 4, 3]]]
    assert from_djl("MAX", [2])(x).tolist() == [[[4, 3]]]
