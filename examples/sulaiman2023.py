"""Sulaiman et al. 2023: a U-Net for the lungs in chest X-rays, in five-fold validation.

The paper's size is --width 1 --image-size 512 --epochs 40 --batch-size 32 --learning-rate 2e-4.
"""

import pandas as pd
from common import load, options, show
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

import featurelung as fl

settings = options(__doc__, width=0.25, image_size=64, epochs=15, batch_size=8, learning_rate=5e-4)
data, test = (load("chest-xray-tb", settings.quick, split) for split in ("train", "test"))
network = fl.UNetSegmenter(
    weights=None, loss="dice", augment=False, validation_fraction=0, random_state=0
)
network.set_params(**{name: value for name, value in vars(settings).items() if name != "quick"})
if settings.quick:
    network.set_params(width=0.1, image_size=32, epochs=2)

rows = {}
for fold, (train, held) in enumerate(
    GroupKFold(2 if settings.quick else 5).split(data.images, groups=data.patients), start=1
):
    fitted = clone(network).fit(data.subset(train).images)
    rows[f"fold {fold}"] = fl.segmentation_metrics(fitted.transform(data.subset(held).images))
rows["mean of the folds"] = pd.DataFrame(rows).mean(axis=1)
rows["shipped weights, test split"] = fl.segmentation_metrics(
    fl.UNetSegmenter().transform(test.images)
)
average = sum(image.annotations["lung"].astype(int) for image in data.images) > len(data.images) / 2
rows["the average mask, test split"] = fl.segmentation_metrics(
    [image.annotations["lung"] for image in test.images], [average] * len(test.images)
)
rows["the paper"] = {"global_accuracy": 0.97, "dice": 0.96, "iou": 0.93}
show("Lung masks, with pixels pooled over the images", rows, ["global_accuracy", "dice", "iou"])
