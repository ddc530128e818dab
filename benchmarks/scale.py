"""Large inputs, two cores, searches and start-up. Memory is measured in fresh processes."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pydicom
import SimpleITK
from harness import ROOT, data_folder, markdown, publish, race, real_slices
from skimage.restoration import denoise_tv_chambolle
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import featurelung as fl
from featurelung.io import files
from featurelung.io.tables import write_table

RELEASE_0_2_0 = "48362f6"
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


def peak_memory():
    """Return this process's own peak in GiB. `getrusage` would include that of its parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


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
    return elapsed, peak_memory()


def tenfold(measure):
    (few, low), (many, high) = (in_new_process(measure, count) for count in (200, 2_000))
    times = f"{many:.3g} s against {few:.3g} s: {many / few:.1f}x"
    return f"{times}; {high:.2f} GiB against {low:.2f} GiB"


def many_files():
    growth = tenfold(fit_many)
    yield (
        "2,000 files through `recipes.default(n_jobs=2)`, against 200",
        growth,
    )


def radiomics(region, n_jobs=None, memory=False, features="ibsi"):
    return fl.recipes.radiomics(region, features=features, n_jobs=n_jobs, memory=memory)[:3]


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
    return elapsed, peak_memory()


def many_scans():
    growth = tenfold(measure_nodules)
    yield (
        "2,000 nodules through `recipes.radiomics`, against 200",
        growth,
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
        yield f"`n_jobs=2` against `n_jobs=1`, {name}", f"{serial / parallel:.2f}x"
    in_processes = partial(measure_in_processes, nodules[:200])
    _, (serial, parallel) = race(partial(in_processes, 1), partial(in_processes, 2), 5)
    yield "The same in loky's processes, once they have started", f"{serial / parallel:.2f}x"


def measure_in_processes(nodules, n_jobs):
    with joblib.parallel_config("loky"):
        return radiomics("nodule", n_jobs).fit_transform(nodules)


def folder_cache():
    nodules = fl.load_dataset(data_folder() / "lung-ct-nodules", sample="scan").images

    def measure(images, features, folder):
        fl.clear_cache()
        radiomics("nodule", None, folder and tempfile.mkdtemp(dir=folder), features).fit_transform(
            images
        )

    for features, count in ("ibsi", 200), ("wide", 40):
        with tempfile.TemporaryDirectory() as folder:
            passes = (partial(measure, nodules[:count], features, to) for to in (folder, False))
            _, (cached, plain) = race(*passes, 4)
        yield (
            f'First pass into a folder against none, {count} nodules, `features="{features}"`',
            f"{cached:.2f} s against {plain:.2f} s: {plain / cached:.2f} of the speed",
        )


def many_regions():
    """Cut a scan's lungs into twenty slabs from front to back, in one label map."""
    scan, lungs = (data_folder() / f"lung-ct-lctsc/scan0{end}.nii.gz" for end in ("", "_lung"))
    drawn = SimpleITK.ReadImage(lungs)
    inside = SimpleITK.GetArrayFromImage(drawn) > 0
    rows = np.nonzero(inside)[1]
    slabs = np.digitize(np.arange(inside.shape[1]), np.quantile(rows, np.arange(1, 20) / 20)) + 1
    labels = SimpleITK.GetImageFromArray(inside * slabs.astype(np.uint8)[:, None])
    labels.CopyInformation(drawn)
    with tempfile.TemporaryDirectory() as folder:
        SimpleITK.WriteImage(labels, path := Path(folder, "labels.nii.gz"))
        masks = {f"slab{label}": fl.MaskFile(path, label) for label in range(1, 21)}
        model = radiomics("lung")[1:]
        united = clone(model).set_params(features__regions=list(masks))
        whole = partial(model.fit_transform, [fl.LungImage(scan, masks={"lung": lungs})])
        records = [fl.LungImage(scan, masks={"lung": mask}) for mask in masks.values()]
        for way, measure in {
            "with `regions=`": partial(united.fit_transform, [fl.LungImage(scan, masks=masks)]),
            "as twenty records": partial(model.fit_transform, records),
        }.items():
            _, (twenty, one) = race(measure, whole, 2)
            with calls_of(files.reader_of(scan), "decode") as reads:
                measure()
            yield (
                f"A scan's lungs in twenty parts {way}, against one region",
                f"{twenty:.2f} s against {one:.2f} s; {reads.call_count} reads for the 2 files",
            )


def calls_of(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def measure_whole_lung(series):
    elapsed = seconds(fl.recipes.whole_lung()[:3].fit_transform, [fl.read_scan(series)])
    return elapsed, peak_memory()


def whole_lung():
    with tempfile.TemporaryDirectory() as folder:
        write_thin_series(series := Path(folder, "series"), 600)
        elapsed, peak = in_new_process(measure_whole_lung, series)
    yield "`recipes.whole_lung()` on 600 DICOM slices", f"{elapsed:.1f} s, and {peak:.2f} GiB"


def traced_peak(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def filters():
    ((pixels, _),) = real_slices(1024, 1)
    (image,) = fl.TotalVariationFilter().transform([fl.LungImage(pixels, units="hu")])
    peer = partial(denoise_tv_chambolle, pixels.astype(np.float32), 150)
    _, (ours, theirs) = race(lambda: image.pixels, peer, 2)
    yield (
        "`TotalVariationFilter` at 1024 px, against scikit-image",
        f"{ours:.2f} s against {theirs:.2f} s",
    )
    scan = fl.LungImage(data_folder() / "lung-ct-lctsc/scan0.nii.gz").load()
    scans = [fl.LungImage(scan.pixels, spacing=scan.spacing, units="hu")]

    def lungs(kind):
        return kind(memory=False).transform(scans)[0].masks

    _, (otsu, flood) = race(
        partial(lungs, fl.OtsuLungMask), partial(lungs, fl.WatershedLungMask), 2
    )
    yield (
        f"`OtsuLungMask` on {scan.shape[0]} slices, against the watershed",
        f"{otsu:.2f} s against {flood:.2f} s",
    )
    volume = fl.LungImage(np.resize(scan.pixels, (128, 256, 256)), spacing=1, units="hu")
    for kind in fl.GaborResponse, fl.SimoncelliFilter, fl.RieszFilter:
        peak = traced_peak(partial(getattr, kind().transform([volume])[0], "pixels"))
        yield (
            f"Memory of `{kind.__name__}` on 128 by 256 by 256 voxels",
            f"{peak / 2**25:.1f} times the image in float32",
        )


def workbook():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2_000))).add_prefix("feature")
    with tempfile.TemporaryDirectory() as folder:
        sheet, text = (
            seconds(write_table, table, Path(folder, name)) for name in ("a.xlsx", "a.csv")
        )
    yield "Writing 500 by 2,000 numbers as xlsx, against CSV", f"{sheet:.1f} s against {text:.1f} s"


def write_thin_series(folder, count=300):
    """Interpolate the 30 slices of `chest-series` to more, over 300 mm."""
    headers = map(pydicom.dcmread, (data_folder() / "dicom" / "chest-series").iterdir())
    real = sorted(headers, key=lambda data: data.ImagePositionPatient[2])
    planes, data = [data.pixel_array.copy() for data in real], real[0]
    folder.mkdir()
    for index in range(count):
        below, share = divmod(index * 29 / count, 1)
        blend = (1 - share) * planes[int(below)] + share * planes[int(below) + 1]
        data.PixelData = blend.astype(planes[0].dtype).tobytes()
        data.ImagePositionPatient[2], data.SliceThickness = index * 300 / count, 300 / count
        data.SOPInstanceUID, data.InstanceNumber = pydicom.uid.generate_uid(), index
        data.save_as(folder / f"{index}.dcm")


def segment_command():
    with tempfile.TemporaryDirectory() as folder:
        write_thin_series(series := Path(folder, "series"))
        subprocess.run(
            ["git", "archive", "-o", f"{folder}/old.zip", RELEASE_0_2_0], cwd=ROOT, check=True
        )
        shutil.unpack_archive(f"{folder}/old.zip", f"{folder}/old")

        def segment(code, out):
            command = "-P", "-m", "featurelung", "segment", series, "--out", out, "--overwrite"
            return partial(run, *command, PYTHONPATH=str(code))

        _, (new, old) = race(
            segment(ROOT, f"{folder}/a"), segment(f"{folder}/old", f"{folder}/b"), 40
        )
    yield (
        "`featurelung segment` on 300 DICOM slices of 1 mm, against 0.2.0's",
        f"{new:.1f} s against {old:.1f} s: {old / new:.2f}x",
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
    )


def search():
    data = medseg(8)
    grid = {
        "select__max_features": [3, 6, 12, 21],
        "classify__n_hidden": [50, 100, 200],
        "classify__alpha": [0.1, 1],
    }
    pipeline = fl.recipes.amin2021().set_params(select__n_generations=2)
    fl.clear_cache()
    with (
        calls_of(files, "decode") as reads,
        calls_of(fl.DeepLabSegmenter, "_segment") as masks,
        calls_of(fl.GLCMFeatures, "_check_image") as rows,
    ):
        GridSearchCV(pipeline, grid, cv=fl.PatientHoldout(random_state=0)).fit(
            data.images, data.target
        )
    each = ", ".join(f"{calls.call_count / len(data.images):g}" for calls in (reads, masks, rows))
    yield (
        "Reads, segmentations and measurements of an image in a search of 24 settings",
        each,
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
    )
    yield (
        "`featurelung --help`",
        f"{min(run('-m', 'featurelung', '--help') for _ in range(3)):.2f} s",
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
    yield "The first `featurelung predict`, compilation included", f"{first:.1f} s"
    yield (
        "One DICOM file through `featurelung predict` after that",
        f"{min(later):.1f} s",
    )


def first_extraction():
    with tempfile.TemporaryDirectory() as folder:
        first = run("-c", FIRST_EXTRACTION, NUMBA_CACHE_DIR=folder)
    yield "The first 3D extraction, compilation included", f"{first:.1f} s"


PARTS = (
    two_jobs,
    two_jobs_on_scans,
    many_files,
    many_scans,
    folder_cache,
    many_regions,
    volumes,
    search,
    deeplab,
    segment_command,
    whole_lung,
    filters,
    workbook,
    start_up,
    first_extraction,
)

if __name__ == "__main__":
    # With parts as arguments, only those run, and no page is written.
    chosen = sys.argv[1:]
    table = markdown(
        [
            dict(zip(("Measure", "Result"), row, strict=True))
            for part in PARTS
            if part.__name__ in chosen or not chosen
            for row in part()
        ]
    )
    if chosen:
        print(table)
    else:
        publish("docs/performance.md", "scale", table)
