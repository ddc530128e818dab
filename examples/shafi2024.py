"""Shafi and Chinnappan 2024: the hybrid SqueezeNet on pattern, shape and deep features.

The paper's data is not to hand, so this uses covid-ct-medseg and then covid-ct-external. The
paper's size is --width 1 --image-size 224.
"""

import numpy as np
from common import SEEN, load, options, protocols, scores, show, thumbnail_baseline
from sklearn.base import clone

import featurelung as fl

settings = options(__doc__, width=0.5, image_size=96, epochs=40)
data, external = load("covid-ct-medseg", settings.quick), load("covid-ct-external", settings.quick)
recipe = fl.recipes.shafi2024(
    width=settings.width, image_size=settings.image_size, epochs=settings.epochs
)
# Global pooling forgets where a feature lay in the square, but not which channel it was in.
recipe.set_params(classify__image_size=8, classify__anneal=True)
whole_image = {f"features__{name}__region": None for name, _ in recipe["features"].transformer_list}
models = {
    "8x8 thumbnail": thumbnail_baseline(),
    "the whole recipe": recipe,
    "without the filter": clone(recipe).set_params(denoise="passthrough"),
    "without the segmenter": clone(recipe).set_params(segment="passthrough", **whole_image),
    "without MLDN": clone(recipe).set_params(features__mldn="drop"),
}
if settings.quick:
    models = {
        "the whole recipe": fl.recipes.shafi2024(
            backbones=("resnet18",), width=0.1, image_size=32, epochs=2
        )
    }

tests = {
    protocol: (train, data.subset(test))
    for protocol, ((train, test),) in protocols(data, train_size=0.7)[1].items()
}
tests["external"] = np.arange(len(data.images)), external
rows = {name: {} for name in models}
for name, model in models.items():
    for protocol, (train, test) in tests.items():
        training = data.subset(train)
        metrics = scores(model.fit(training.images, training.target), test)
        rows[name] |= {
            f"{protocol} accuracy": metrics["accuracy"],
            f"{protocol} AUC": metrics["auc"],
        }
print(SEEN)
show("Holdout 0.7, then another hospital. On its own four classes the paper reports 0.918.", rows)
