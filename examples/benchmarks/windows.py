"""Max and average pooling beside Flax and the native kernels."""

from functools import partial

import jax
import numpy as np

import peers
from cases import LONG_WINDOWS, NETWORKS, distinct, normal
from timing import (
    OURS,
    SETTINGS,
    floor,
    geometric_mean,
    on_jax,
    pair,
    print_table,
    race,
    with_backward,
)


def measure(case, channels_first):
    """For the forward pass and then with the backward pass, each contender's time."""
    x = (distinct if case.kind == "max" else normal)(case.shape)
    x = np.ascontiguousarray(np.moveaxis(x, -1, 1)) if channels_first else x
    ours = partial(case.pool, channels_first=channels_first)
    cotangent = normal(jax.eval_shape(ours, x).shape, seed=1)
    for given in (None, cotangent):

        def traced(pool, given=given):
            return on_jax(pool, x) if given is None else on_jax(with_backward(pool), x, given)

        moved = (x.size + cotangent.size) * (1 if given is None else 2)
        contenders = {OURS: traced(ours), **peers.native(case, x, given, channels_first)}
        if not channels_first:
            contenders["Flax"] = traced(peers.flax_pool(case))
        contenders["floor"] = floor(moved // 2)
        yield race(contenders, unchecked=["floor"])


def _rows(cases, channels_first, records):
    speedups = {"Flax": [], "native": []}
    for case in cases[SETTINGS.rows]:
        passes = list(measure(case, channels_first))
        row = {"Layer": case.label, "Input": "×".join(map(str, case.shape))}
        row |= {name: pair(*(times[name] for times in passes)) for name in (OURS, "floor")}
        for times in passes:
            natives = {n: t for n, t in times.items() if n not in (OURS, "Flax", "floor")}
            if natives:
                times["native"], times["fastest"] = min(
                    (t, n.split()[0]) for n, t in natives.items()
                )
        for rival in filter(passes[0].__contains__, speedups):
            speedups[rival].append([times.get(rival, np.nan) / times[OURS] for times in passes])
            row[rival] = pair(*(times.get(rival) for times in passes))
            row[f"× {rival}"] = pair(*speedups[rival][-1])
        if "fastest" in passes[0]:
            row["Fastest native"] = " / ".join(dict.fromkeys(t.get("fastest", "") for t in passes))
        records.append({"layer": case.label, "channels_first": channels_first, "passes": passes})
        yield row
    for label, summary in (("**Geometric mean**", geometric_mean), ("**Worst**", min)):
        totals = {
            f"× {rival}": pair(*map(summary, zip(*ratios, strict=True)))
            for rival, ratios in speedups.items()
            if ratios
        }
        if totals:
            yield dict.fromkeys(row, "") | {"Layer": label} | totals


def networks():
    records = []
    print_table("Network layers, channels last", _rows(NETWORKS, False, records))
    print_table("Network layers, channels first", _rows(NETWORKS, True, records))
    return records


def long_windows():
    print_table("Long windows, channels last", _rows(LONG_WINDOWS, False, []))
    print_table("Long windows, channels first", _rows(LONG_WINDOWS, True, []))
