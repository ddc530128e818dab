"""Real slices, timing, and writing a table into the docs."""

import os
import re
import time
from pathlib import Path

import cv2
import numpy as np

import featurelung as fl

ROOT = Path(__file__).parents[1]


def data_folder():
    if "FEATURELUNG_DATA" not in os.environ:
        raise SystemExit("Set FEATURELUNG_DATA to the folder of data sets.")
    return Path(os.environ["FEATURELUNG_DATA"])


def real_slices(side, count):
    """Return HU slices and their true lung masks, resized to a side."""
    images = fl.load_dataset(data_folder() / "lung-ct-kaggle", split="test").images[:count]
    return [
        (
            np.rint(cv2.resize(image.pixels, (side, side), interpolation=cv2.INTER_AREA)).astype(
                np.int16
            ),
            cv2.resize(image.annotations["lung"].astype(np.float32), (side, side)) > 0.5,
        )
        for image in fl.HounsfieldCalibrator().transform(images)
    ]


def race(ours, peer, budget=3.0, clock=time.perf_counter):
    """Return both results and both best times. The two take turns, after one run to warm up."""
    results, best, spent = [ours(), peer()], [np.inf, np.inf], 0.0
    for _ in range(9):
        for index, function in enumerate((ours, peer)):
            start = clock()
            function()
            elapsed = clock() - start
            best[index], spent = min(best[index], elapsed), spent + elapsed
        if spent > budget:
            break
    return results, best


def require(is_met, text):
    if not is_met:
        raise SystemExit(f"The answers disagree: {text}")
    return text


def markdown(rows):
    """Return a list of dicts as a Markdown table."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(page, name, text):
    """Print a table, and put it between its two markers in a page of the docs."""
    print(f"\n{text}", flush=True)
    path = ROOT / page
    pattern = re.compile(f"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    content, count = pattern.subn(
        lambda found: f"{found[1]}{text}\n{found[2]}", path.read_text(encoding="utf-8")
    )
    if count != 1:
        raise SystemExit(f"{page} needs one pair of markers <!-- {name} --> and <!-- /{name} -->.")
    path.write_text(content, encoding="utf-8")
