import joblib
import numpy as np
import pandas as pd
import pytest
from command_line import run

import featurelung as fl


@pytest.fixture
def annotated(tmp_path):
    """Four patients with a slice each, the last of whom has no mask."""
    lines = ["image,mrn,Haze_mask,lesion_mask"]
    for number, image in enumerate(fl.make_phantoms(8, 1, size=128, random_state=0).images[1::2]):
        np.save(tmp_path / f"{number}.npy", image.pixels)
        np.save(tmp_path / f"{number}_mask.npy", image.annotations["lesion"])
        mask = f"{number}_mask.npy" if number < 3 else ""
        lines.append(f"{number}.npy,p{number},{mask},{mask}")
    (tmp_path / "manifest.csv").write_text("\n".join(lines))
    return tmp_path / "manifest.csv"


def teach(manifest, *options, **expected):
    out = manifest.parent / "out"
    settings = "--patient", "mrn", "--resolution-mm", 5, "--folds", 2
    return run("teach", manifest, "--out", out, *settings, *options, **expected)


def test_scores_beside_the_networks_and_a_model_that_loads(annotated, tmp_path):
    cache = tmp_path / "cache"
    output = teach(annotated, "--region", "Haze", "--region", "lesion", "--cache", cache)
    assert "1 row(s) have no mask" in output
    assert "haze: Dice" in output
    scores = pd.read_csv(tmp_path / "out" / "scores.csv").set_index(["region", "patient"])
    assert list(scores.loc["haze"].index) == ["p0", "p1", "p2"]
    assert scores.loc["haze", "dice"].mean() > 0.5
    assert scores.loc["haze", "earlier_dice"].isna().all()
    assert scores.loc["lesion", "earlier_dice"].notna().all()
    assert len(list((tmp_path / "out" / "overlays").iterdir())) == 6
    saved = tmp_path / "out" / "segmenter.joblib"
    assert str(tmp_path).encode() not in saved.read_bytes()
    assert joblib.load(saved).transform([tmp_path / "3.npy"])[0].masks["haze"].any()


def test_a_broken_mask_costs_its_own_row(annotated, tmp_path):
    np.save(tmp_path / "1_mask.npy", np.ones((5, 5)))
    assert "1_mask.npy" in teach(annotated, "--region", "haze", status=1)
    assert list(pd.read_csv(tmp_path / "out" / "scores.csv")["patient"]) == ["p0", "p2"]


def test_a_region_without_masks_names_those_there_are(annotated, tmp_path):
    assert "haze, lesion" in teach(annotated, "--region", "effusion", status=2)
    assert not (tmp_path / "out").exists()
