"""Draws `windows.png`: where the windows fall under each padding and ceil rule."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxpool

CELLS, WINDOW = 6, 3
# The stride, the padding, the padding that this puts before the first cell, and the ceil rule.
PANELS = [
    (2, "valid", 0, False),
    (2, "same", 0, False),
    (2, "same_lower", 1, False),
    (2, "causal", 2, False),
    (2, 1, 1, False),
    (2, 1, 1, True),
    (6, "valid", 0, True),
    (6, "valid", 0, "caffe"),
    (4, 2, 2, "caffe"),
    (4, 2, 2, "mxnet"),
]

figure, panels = plt.subplots(5, 2, figsize=(9, 7), layout="constrained")
for panel, (stride, padding, low, ceil_mode) in zip(panels.flat, PANELS, strict=True):
    held = jaxpool.sum_pool(np.eye(CELLS), WINDOW, stride, padding, axes=0, ceil_mode=ceil_mode)
    pad = padding if isinstance(padding, int) else 0
    declared = range(-low, CELLS + (1 if padding == "same" else pad))
    for cell in declared:
        real = 0 <= cell < CELLS
        panel.barh(0, 0.92, left=cell, color="0.35" if real else "white", edgecolor="0.35")
    for number, cells in enumerate(np.asarray(held)):
        taps = np.arange(WINDOW) + number * stride - low
        assert list(np.flatnonzero(cells)) == [tap for tap in taps if 0 <= tap < CELLS]
        for tap in taps:
            panel.barh(
                -1 - number, 0.92, left=tap, color="C0", alpha=1 if 0 <= tap < CELLS else 0.25
            )
    title = f"strides={stride}, padding={padding!r}, ceil_mode={ceil_mode!r}"
    panel.set(xlim=(-2.3, 10.3), ylim=(-4.6, 0.6))
    panel.set_title(title, fontsize=10, family="monospace", loc="left")
    panel.axis("off")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
