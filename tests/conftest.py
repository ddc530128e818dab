import os
from pathlib import Path

import cv2
import numpy as np
import pytest

import featurelung as fl


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FEATURELUNG_DATA")
    if not folder:
        pytest.skip("FEATURELUNG_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def phantoms():
    return fl.make_phantoms(10, 2, size=160, random_state=0)


@pytest.fixture(autouse=True)
def _empty_cache():
    fl.clear_cache()


@pytest.fixture
def study(tmp_path, phantoms):
    """The phantoms as lung-window PNG files with masks; returns the manifest."""
    lines = ["image,label,patient,lung_mask"]
    for index, image in enumerate(fl.IntensityWindow().transform(phantoms.images)):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.rint(image.pixels).astype(np.uint8))
        cv2.imwrite(str(tmp_path / f"{index}_lung.png"), image.annotations["lung"] * np.uint8(255))
        lines.append(f"{index}.png,{phantoms.target[index]},{image.patient},{index}_lung.png")
    (tmp_path / "manifest.csv").write_text("\n".join(lines) + "\n")
    return tmp_path / "manifest.csv"
