"""Benchmarks jaxpool beside its peers on the device that JAX finds, and prints Markdown tables.

Times are milliseconds, as "forward / forward and backward". Run nothing else meanwhile.
"""

import argparse
import importlib.metadata
from pathlib import Path

import jax

import back_ends
import boxes
import filters
import gpu
import gpu_model
import growth
import headline
import lines
import mapped
import medians
import networks
import others
import ragged
import statistics_and_borders
import sweep
import windows
from timing import SETTINGS

SUITES = {
    suite.__name__: suite
    for suite in (
        networks.whole_networks,
        networks.unedited_models,
        windows.networks,
        windows.narrow,
        windows.random_shapes,
        windows.long_windows,
        lines.plain_lines,
        lines.random_lines,
        filters.images,
        filters.series,
        filters.random_images,
        filters.random_series,
        medians.medians,
        medians.order_statistics,
        sweep.shapes,
        sweep.branches,
        growth.lengths,
        growth.dtypes,
        others.operations,
        boxes.roi,
        mapped.mapped,
        ragged.segments,
        ragged.ragged_windows,
        ragged.ragged_images,
        statistics_and_borders.deviations,
        statistics_and_borders.borders,
        growth.sizes,
        back_ends.back_ends,
        gpu.gpu,
        gpu_model.gpu_model,
        gpu_model.random_gpu_model,
        networks.accelerate_gpu_model,
    )
}
PACKAGES = {"jax", "flax", "torch", "tensorflow", "onnxruntime", "keras", "scipy"}
PACKAGES |= {"opencv-python-headless", "bottleneck"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--quick", action="store_true", help="time the first rows once, as a check")
    parser.add_argument("--seed", type=int, default=0, help="picks the random shapes")
    parser.add_argument(
        "--charts", type=Path, metavar="FOLDER", help="draw `networks` and `shapes` (matplotlib)"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {list(SUITES)}")
    if options.quick:
        SETTINGS.rounds, SETTINGS.burst, SETTINGS.pause, SETTINGS.rows = 1, 0, 0, slice(1)
    SETTINGS.seed = options.seed
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    versions = ", ".join(
        f"{name} {installed[name]}" for name in sorted(PACKAGES & installed.keys())
    )
    print(f"{jax.devices()[0].device_kind}; {versions}\nms, forward / forward and backward")
    records = {name: SUITES[name]() for name in options.suites or SUITES}
    headline.summarize(records)
    if options.charts:
        from chart import draw

        draw(records, options.charts)


if __name__ == "__main__":
    main()
