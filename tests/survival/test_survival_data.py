import numpy as np
import pytest

import featurelung as fl

COLUMNS = {"time": "Days Followed", "event": "Died"}


@pytest.fixture
def study(tmp_path):
    def write(*rows):
        for number in range(len(rows)):
            np.save(tmp_path / f"{number}.npy", np.zeros((8, 8)))
        lines = [f"{number}.npy;p{number};61;{row}" for number, row in enumerate(rows)]
        text = "\n".join(["image;patient;age;Days Followed;Died", *lines])
        (tmp_path / "manifest.csv").write_text(text)
        return tmp_path

    return write


def test_a_manifest_gives_the_target_and_hides_it_from_covariates(study):
    with pytest.warns(fl.DataWarning, match="1 rows without.*line 3") as caught:
        data = fl.load_dataset(study("12,5;Yes", ";", "300;0"), **COLUMNS)
    assert caught[0].filename == __file__
    assert data.target.tolist() == [(True, 12.5), (False, 300)]
    assert data.subset([1]).target.tolist() == [(False, 300)]
    assert dict(data.images[0].metadata) == {"age": "61"}
    assert repr(data) == "<Dataset of 2 images, 2 patients, 1 events>"


@pytest.mark.parametrize(
    ("row", "message"),
    [("-4;1", "time in 'days_followed' is '-4'"), (";1", "is missing"), ("4;2", "event in 'died'")],
)
def test_a_bad_cell_is_refused_with_its_line(study, row, message):
    with pytest.raises(ValueError, match=f"manifest.csv, line 3: .*{message}"):
        fl.load_dataset(study("1;1", row), **COLUMNS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "age"}, "two columns"),
        ({"time": "age", "event": "dead"}, "no 'dead' column"),
        ({"label": "age", **COLUMNS}, "either label"),
    ],
)
def test_the_columns_must_be_one_outcome(study, options, message):
    with pytest.raises(ValueError, match=message):
        fl.load_dataset(study("1;1"), **options)


def test_phantoms_with_larger_nodules_die_sooner():
    data = fl.make_phantoms(200, 12, sample="scan", survival=True, size=48, random_state=0)
    sizes = [image.annotations["nodule"].sum() for image in data.images]
    assert 80 < data.target["event"].sum() < 160
    assert fl.concordance_index(data.target, sizes) > 0.62
    assert set(data.images[0].metadata) == {"site", "age", "sex"}
