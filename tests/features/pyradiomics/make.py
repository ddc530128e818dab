"""Write maps.npz: PyRadiomics' maps of a small phantom, for test_maps.py.

It needs pyradiomics 3.1.0, which has wheels up to Python 3.9, and numpy<2.
"""

from pathlib import Path

import numpy as np
import SimpleITK
from radiomics import featureextractor

CLASSES = ("firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm")
SETTINGS = {
    "cube1": {"kernelRadius": 1},
    "cube2": {"kernelRadius": 2},
    "square2": {"kernelRadius": 2, "force2D": True},
}


def maps_of(pixels, mask, **settings):
    """Return the names, and a row of values for each voxel of the mask."""
    extractor = featureextractor.RadiomicsFeatureExtractor(binWidth=25, **settings)
    extractor.disableAllFeatures()
    for name in CLASSES:
        extractor.enableFeatureClassByName(name)
    images = [SimpleITK.GetImageFromArray(array) for array in (pixels, mask.astype(np.uint8))]
    result = extractor.execute(*images, voxelBased=True)
    maps = {name[9:]: image for name, image in result.items() if name.startswith("original_")}
    # The maps are cropped, and lie where their origin says.
    corner = np.array(next(iter(maps.values())).GetOrigin(), int)[::-1]
    voxels = tuple((np.argwhere(mask) - corner).T)
    columns = [SimpleITK.GetArrayFromImage(image)[voxels] for image in maps.values()]
    return list(maps), np.transpose(columns)


if __name__ == "__main__":
    rng = np.random.RandomState(0)
    pixels = (rng.normal(-300, 40, (4, 5, 6)) + 20 * np.arange(6)).astype(np.int16)
    mask = rng.rand(*pixels.shape) < 0.8
    arrays = {"pixels": pixels, "mask": mask}
    for case, settings in SETTINGS.items():
        arrays["names"], values = maps_of(pixels, mask, **settings)
        arrays[case] = values[::3].astype(np.float32)
    np.savez_compressed(Path(__file__).with_name("maps.npz"), **arrays)
