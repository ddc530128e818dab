"""Large inputs, two cores, searches and start-up. Memory is measured in fresh processes."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
import pydicom
import SimpleITK
from harness import ROOT, data_folder, markdown, publish, race, real_slices
from sklearn.model_selection import GridSearchCV

import featurelung as fl
from featurelung.io import files

RELEASE_0_1_0 = "7dcfd96"
FIRST_EXTRACTION = """
import featurelung as fl
scans = fl.make_phantoms(1, 12, size=96, sample="scan", random_state=0).images
fl.recipes.radiomics("nodule")[:3].fit_transform(scans)
"""


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def medseg(step=1):
    return fl.load_dataset(data_folder() / "covid-ct-medseg").subset(np.arange(0, 829, step))


def deeplab():
    import torch
    from lungmask.resunet import UNet

    slices = real_slices(512, 16)
    images = [fl.LungImage(pixels, units="hu") for pixels, _ in slices]
    peer = UNet(
        n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False
    ).eval()
    forward = torch.no_grad()(lambda: [peer(torch.rand(1, 1, 256, 256)) for _ in range(4)])
    segmenter = fl.DeepLabSegmenter(memory=False)
    for way, ours in {
        "one image at a time": lambda: [image.masks for image in segmenter.transform(images)],
        "`n_jobs=2`": lambda: fl.ShapeFeatures(n_jobs=2, memory=False).fit_transform(
            segmenter.transform(images)
        ),
    }.items():
        # Not in turns: PyTorch's idle threads keep spinning on the cores for a while.
        mine, theirs = (race(function, int, 3)[1][0] for function in (ours, forward))
        yield (
            f"DeepLab against lungmask's forward pass, {way}",
            f"{mine / 16 * 1e3:.1f} ms against {theirs / 4 * 1e3:.0f} ms: {4 * theirs / mine:.0f}x",
            "20x",
        )


def fit_many(count):
    """Copy the real files, each with other trailing bytes so that none is recognised, and fit."""
    data = medseg()
    rows = np.resize(np.random.default_rng(0).permutation(829), count)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.jpg") for index in range(count)]
        for path, row in zip(paths, rows, strict=True):
            path.write_bytes(data.images[row].source.path.read_bytes() + path.name.encode())
        model = fl.recipes.default(n_jobs=2, memory=False).fit(paths[:20], data.target[rows[:20]])
        elapsed = seconds(model.fit, paths, data.target[rows])
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def many_files():
    (few, _), (many, peak) = (in_new_process(fit_many, count) for count in (1_700, 17_000))
    yield (
        "17,000 files through `recipes.default(n_jobs=2)`: peak memory",
        f"{peak:.2f} GB",
        "under 1.5 GB",
    )
    yield (
        "The same: time, against 1,700 files",
        f"{many:.0f} s against {few:.1f} s: {many / few:.1f}x",
        "10x",
    )


def radiomics(region, n_jobs=None):
    return fl.recipes.radiomics(region, n_jobs=n_jobs, memory=False)[:3]


def measure_nodules(count):
    """Copy the first 200 nodules over and over, so that no header is cached, and measure them."""
    real = sorted((data_folder() / "lung-ct-nodules/images").iterdir())[:200]
    with tempfile.TemporaryDirectory() as folder:
        images = []
        for index, path in zip(range(count), cycle(real)):
            scan, mask = (
                shutil.copy(path.parents[1] / kind / path.name, f"{folder}/{kind}{index}.nii.gz")
                for kind in ("images", "nodule")
            )
            images.append(fl.LungImage(scan, annotations={"nodule": mask}, units="hu"))
        radiomics("nodule").fit_transform(images[:2])
        elapsed = seconds(radiomics("nodule").fit_transform, images)
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def many_scans():
    (few, low), (many, high) = (in_new_process(measure_nodules, count) for count in (200, 2_000))
    yield (
        "2,000 nodules through `recipes.radiomics`, against 200",
        f"{many:.1f} s against {few:.2f} s: {many / few:.1f}x; {high:.2f} GB against {low:.2f} GB",
        "10x, in flat memory",
    )


def two_jobs_on_scans():
    lungs = fl.load_dataset(data_folder() / "lung-ct-lctsc", sample="scan").images
    nodules = fl.load_dataset(data_folder() / "lung-ct-nodules", sample="scan").images
    for name, region, images in (
        ("the lungs of six scans", "lung", lungs[:6]),
        ("the lungs of one", "lung", lungs[:1]),
        ("200 nodules", "nodule", nodules[:200]),
    ):
        one, two = (partial(radiomics(region, n).fit_transform, images) for n in (1, 2))
        _, (serial, parallel) = race(one, two, 5)
        yield f"`n_jobs=2` against `n_jobs=1`, {name}", f"{serial / parallel:.2f}x", "1.7x"
    in_processes = partial(measure_in_processes, nodules)
    _, (serial, parallel) = race(partial(in_processes, 1), partial(in_processes, 2), 5)
    yield "The same for all 634 nodules, in loky's processes", f"{serial / parallel:.2f}x", "1.7x"


def measure_in_processes(nodules, n_jobs):
    with joblib.parallel_config("loky"):
        return radiomics("nodule", n_jobs).fit_transform(nodules)


def write_thin_series(folder):
    """Interpolate the 30 slices of `chest-series` to 300, 1 mm apart."""
    headers = map(pydicom.dcmread, (data_folder() / "dicom" / "chest-series").iterdir())
    real = sorted(headers, key=lambda data: data.ImagePositionPatient[2])
    planes, data = [data.pixel_array.copy() for data in real], real[0]
    folder.mkdir()
    for index in range(300):
        below, share = divmod(index * 29 / 300, 1)
        blend = (1 - share) * planes[int(below)] + share * planes[int(below) + 1]
        data.PixelData = blend.astype(planes[0].dtype).tobytes()
        data.ImagePositionPatient[2], data.SliceThickness = index, 1
        data.SOPInstanceUID, data.InstanceNumber = pydicom.uid.generate_uid(), index
        data.save_as(folder / f"{index}.dcm")


def segment_command():
    with tempfile.TemporaryDirectory() as folder:
        write_thin_series(series := Path(folder, "series"))
        subprocess.run(
            ["git", "archive", "-o", f"{folder}/old.zip", RELEASE_0_1_0], cwd=ROOT, check=True
        )
        shutil.unpack_archive(f"{folder}/old.zip", f"{folder}/old")

        def segment(code, out):
            command = "-P", "-m", "featurelung", "segment", series, "--out", out, "--overwrite"
            return partial(run, *command, PYTHONPATH=str(code))

        _, (new, old) = race(
            segment(ROOT, f"{folder}/a"), segment(f"{folder}/old", f"{folder}/b"), 40
        )
    yield (
        "`featurelung segment` on 300 DICOM slices of 1 mm, against 0.1.0's",
        f"{new:.1f} s against {old:.1f} s: {old / new:.2f}x",
        "2x",
    )


def read_and_measure(path):
    fl.clear_cache()
    fl.GLCMFeatures(None, memory=False).fit_transform(fl.read_images(path))


def volumes():
    slices, costs = [pixels for pixels, _ in real_slices(512, 25)], []
    with tempfile.TemporaryDirectory() as folder:
        for count in (50, 500):
            path = Path(folder, f"{count}.nii.gz")
            SimpleITK.WriteImage(
                SimpleITK.GetImageFromArray(np.array(slices * (count // 25))), path
            )
            costs.append(min(seconds(read_and_measure, path) for _ in range(3)) / count)
    yield (
        "GLCM of a slice of a `.nii.gz`, 500 slices against 50",
        f"{costs[1] * 1e3:.1f} ms against {costs[0] * 1e3:.1f} ms",
        "no more",
    )


def two_jobs():
    images = medseg(4).images
    one, two = (fl.recipes.default(n_jobs=n_jobs, memory=False)[:-1] for n_jobs in (1, 2))
    tables, (serial, parallel) = race(
        lambda: one.fit_transform(images), lambda: two.fit_transform(images), 10
    )
    yield (
        "`n_jobs=2` against `n_jobs=1`, default features",
        f"{serial / parallel:.2f}x, {'identical' if np.array_equal(*tables) else 'DIFFERENT'} rows",
        "1.7x",
    )


def search():
    data, counts = medseg(8), Counter()

    def counting(owner, name):
        original = getattr(owner, name)
        return patch.object(
            owner, name, lambda *arguments: counts.update([name]) or original(*arguments)
        )

    grid = {
        "select__max_features": [3, 6, 12, 21],
        "classify__n_hidden": [50, 100, 200],
        "classify__alpha": [0.1, 1],
    }
    pipeline = fl.recipes.amin2021().set_params(select__n_generations=2)
    fl.clear_cache()
    with (
        counting(files, "decode"),
        counting(fl.DeepLabSegmenter, "_segment"),
        counting(fl.GLCMFeatures, "_check_image"),
    ):
        GridSearchCV(pipeline, grid, cv=fl.PatientHoldout(random_state=0)).fit(
            data.images, data.target
        )
    each = ", ".join(
        f"{counts[name] / len(data.images):g}" for name in ("decode", "_segment", "_check_image")
    )
    yield (
        "Reads, segmentations and measurements of an image in a search of 24 settings",
        each,
        "1, 1, 1",
    )


def run(*arguments, **environment):
    return seconds(
        subprocess.run,
        [sys.executable, *arguments],
        check=True,
        capture_output=True,
        env=os.environ | environment,
    )


def start_up():
    yield (
        "`import featurelung`",
        f"{min(run('-c', 'import featurelung') for _ in range(3)):.2f} s",
        "under 0.5 s",
    )
    yield (
        "`featurelung --help`",
        f"{min(run('-m', 'featurelung', '--help') for _ in range(3)):.2f} s",
        "under 0.5 s",
    )
    with tempfile.TemporaryDirectory() as folder:
        data = medseg(16)
        joblib.dump(fl.recipes.default().fit(data.images, data.target), f"{folder}/model.joblib")
        command = [
            "-m",
            "featurelung",
            "predict",
            f"{folder}/model.joblib",
            data_folder() / "dicom/chest-series/1-15.dcm",
            "--out",
            f"{folder}/out.csv",
            "--overwrite",
        ]
        first, *later = (run(*command, NUMBA_CACHE_DIR=f"{folder}/numba") for _ in range(3))
    yield "The first `featurelung predict`, compilation included", f"{first:.1f} s", "under 30 s"
    yield (
        "One DICOM file through `featurelung predict` after that",
        f"{min(later):.1f} s",
        "under 3 s",
    )


def first_extraction():
    with tempfile.TemporaryDirectory() as folder:
        first = run("-c", FIRST_EXTRACTION, NUMBA_CACHE_DIR=folder)
    yield "The first 3D extraction, compilation included", f"{first:.1f} s", "under 20 s"


# A child inherits its parent's peak memory, so the first two run before PyTorch is loaded.
PARTS = (
    many_files,
    many_scans,
    deeplab,
    volumes,
    two_jobs,
    two_jobs_on_scans,
    segment_command,
    search,
    start_up,
    first_extraction,
)

if __name__ == "__main__":
    # With parts as arguments, only those run, and no page is written.
    chosen = sys.argv[1:]
    table = markdown(
        [
            dict(zip(("Measure", "Result", "Target"), row, strict=True))
            for part in PARTS
            if part.__name__ in chosen or not chosen
            for row in part()
        ]
    )
    if chosen:
        print(table)
    else:
        publish("docs/performance.md", "scale", table)
