"""Draws the speed-ups on the network layers."""

import matplotlib.pyplot as plt
import numpy as np

from timing import OURS

PANELS = [
    ("Flax", False, "Flax"),
    ("native", False, "Fastest native kernel, channels last"),
    ("native", True, "Fastest native kernel, channels first"),
]


def draw(records, path):
    figure, panels = plt.subplots(1, 3, figsize=(12, 6), sharey=True, layout="constrained")
    for panel, (rival, channels_first, title) in zip(panels, PANELS, strict=True):
        rows = [record for record in records if record["channels_first"] == channels_first]
        for index, label in enumerate(["forward", "with backward"]):
            ratios = np.array(
                [
                    row["passes"][index].get(rival, np.nan) / row["passes"][index][OURS]
                    for row in rows
                ]
            )
            positions = np.arange(len(rows)) + 0.4 * index - 0.2
            panel.barh(positions, ratios - 1, 0.38, left=1, label=label)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", title=title, xlabel="their time / jaxpool's time")
        ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128]
        panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks], minor=False)
        panel.set_xlim(0.25, 300 if rival == "Flax" else 32)
        panel.minorticks_off()
    panels[0].set_yticks(range(len(rows)), [row["layer"] for row in rows])
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=90)
