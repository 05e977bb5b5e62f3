"""Times contenders side by side, and prints the tables."""

import ctypes
import math
import platform
import statistics
import time
from dataclasses import dataclass, field

import jax
import numpy as np

OURS = "jaxpool"


@dataclass
class Settings:
    rounds: int = 5
    burst: float = 0.02
    pause: float = 0.015
    seed: int = 0
    rows: slice = field(default_factory=lambda: slice(None))


SETTINGS = Settings()


@dataclass
class Contender:
    """`run` returns when its work is done. `arrays` brings its result into our layout."""

    run: object
    arrays: object = jax.tree.leaves
    # Its threads spin for a while after a call. This many pauses let them fall asleep.
    pauses: int = 1


def keep_freed_memory():
    """Stops glibc from returning large buffers to the system.

    Otherwise page faults, which cost more than the pooling, hit one contender or another by luck.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, most_mappings, most_arenas = -1, -2, -4, -8
        options = {trim_threshold: 2**31 - 1, top_pad: 2**26, most_mappings: 0, most_arenas: 1}
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


# A thread that starts before this gets an arena of its own, which still returns its buffers.
keep_freed_memory()


def on_jax(function, *arguments):
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return Contender(lambda: jax.block_until_ready(compiled(*arguments)))


def floor(cells):
    """A pass that does little but read and write this many cells, on every core."""
    return on_jax(lambda x: (x + 1) ^ 5, np.ones((cells // 512, 512), np.int32))


def with_backward(function):
    def both(x, cotangent, *rest):
        y, pullback = jax.vjp(lambda x: function(x, *rest), x)
        return y, pullback(cotangent)[0]

    return both


def race(contenders, unchecked=(), tolerance=1e-4):
    """The median milliseconds of each contender, once its results have matched ours."""
    results = {name: c.arrays(c.run()) for name, c in contenders.items()}
    for name in results.keys() - {OURS, *unchecked}:
        for ours, theirs in zip(results[OURS], results[name], strict=True):
            ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=name)
    del results
    medians = {name: [] for name in contenders}
    for _ in range(SETTINGS.rounds):
        for name, contender in contenders.items():
            calls, end = [], time.perf_counter() + SETTINGS.burst
            while not calls or time.perf_counter() < end:
                start = time.perf_counter()
                contender.run()
                calls.append(time.perf_counter() - start)
            medians[name].append(statistics.median(calls))
            time.sleep(SETTINGS.pause * contender.pauses)
    return {name: 1e3 * statistics.median(times) for name, times in medians.items()}


def dimensions(shape):
    return "×".join(map(str, shape))


def geometric_mean(values):
    return math.exp(statistics.fmean(map(math.log, values)))


def figure(value):
    if isinstance(value, str):
        return value
    return (
        "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.{1 + (value < 10)}f}"
    )


def pair(forward=None, backward=None):
    return " / ".join(figure(value) for value in (forward, backward) if value is not None)


def summary_rows(row, ratios, shown=pair):
    """The last two rows of a table of rows like `row`. `ratios` lists those of some columns."""
    for label, summary in (("**Geometric mean**", geometric_mean), ("**Worst**", min)):
        totals = {c: shown(*map(summary, zip(*rows, strict=True))) for c, rows in ratios.items()}
        yield dict.fromkeys(row, "") | {next(iter(row)): label} | totals


def print_table(title, rows):
    """Markdown, from an iterable of dicts with the same keys. Rows appear as they are measured."""
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        if number == 0:
            print("| " + " | ".join(row) + " |\n|" + "---|" * len(row))
        print("| " + " | ".join(map(figure, row.values())) + " |", flush=True)
