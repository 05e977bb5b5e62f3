"""Stride-1 filters on large images and long series, beside OpenCV and Bottleneck. Forward only."""

from functools import partial

import numpy as np

import jaxpool
import peers
from cases import CELLS, normal
from headline import Record
from timing import OURS, SETTINGS, Contender, dimensions, floor, on_jax, pair, print_table, race

IMAGES = [
    (kind, window, shape)
    for shape in ((1080, 1920, 1), (720, 1280, 3))
    for kind in ("max", "avg")
    for window in (3, 7, 15)
]
SERIES = [(window, (200, 10_000)) for window in (10, 100, 1000)] + [(50, (1, 2_000_000))]


def _image_races(cases):
    for kind, window, shape in cases[SETTINGS.rows]:
        x, cv2, size = normal(shape), peers.cv2, (window, window)
        if kind == "max":
            ours = jaxpool.max_pool2d
            theirs = cv2 and partial(cv2.dilate, x, np.ones(size, np.uint8))
        else:
            ours = partial(jaxpool.avg_pool2d, count_include_pad=True)
            theirs = cv2 and partial(cv2.blur, x, size, borderType=cv2.BORDER_CONSTANT)
        ours = partial(ours, pool_size=window, strides=1, padding="same")
        yield f"{kind} {dimensions(size)}", x, ours, theirs


def _series_races(cases):
    for window, shape in cases[SETTINGS.rows]:
        x, bottleneck = normal((*shape, 1)), peers.bottleneck
        ours = partial(jaxpool.avg_pool1d, pool_size=window, strides=1, padding=[(window - 1, 0)])
        theirs = bottleneck and partial(bottleneck.move_mean, x[..., 0], window, min_count=1)
        yield f"mean of the last {window}", x, ours, theirs


def _rows(races, peer, records):
    for label, x, ours, theirs in races:
        contenders = {OURS: on_jax(ours, x), "floor": floor(x.size)}
        if theirs:
            contenders["native"] = Contender(theirs, lambda y, x=x: [y.reshape(x.shape)])
        # Bottleneck's running sum drifts.
        times = race(contenders, unchecked=["floor"], tolerance=1e-3)
        records.append(Record(f"{label}, {dimensions(x.shape)}", False, [times]))
        yield {
            "Filter": label,
            "Input": dimensions(x.shape),
            OURS: times[OURS],
            "floor": times["floor"],
            peer: times.get("native"),
            f"× {peer}": pair(*records[-1].over("native")),
        }


def images(cases=IMAGES, title="Large images"):
    records = []
    print_table(title, _rows(_image_races(cases), "OpenCV", records))
    return records


def series(cases=SERIES, title="Long series"):
    records = []
    print_table(title, _rows(_series_races(cases), "Bottleneck", records))
    return records


def random_images():
    rng = np.random.default_rng(SETTINGS.seed)
    sizes = rng.integers([1, 500, 500, 0], [13, 1400, 1800, 2], (8, 4)).tolist()
    cases = [
        (kind, 2 * reach + 1, (height, width, 3**colour))
        for kind, (reach, height, width, colour) in zip(["max", "avg"] * 4, sizes, strict=True)
    ]
    return images(cases, f"Images drawn from seed {SETTINGS.seed}")


def random_series():
    """Windows from 5 to 2,000 and 1 to 400 series, both even on a logarithmic scale."""
    rng = np.random.default_rng(SETTINGS.seed)
    sizes = np.exp(rng.uniform(np.log([5, 1]), np.log([2000, 400]), (8, 2))).astype(int).tolist()
    cases = [(window, (count, CELLS // count)) for window, count in sizes]
    return series(cases, f"Series drawn from seed {SETTINGS.seed}")
