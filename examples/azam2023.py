"""Azam et al. 2023: four enhancements before a CNN, with or without attention and an LSTM.

The paper's data is not to hand, so this uses lung-ct-cancer, where look-alike groups stand in for
patients. The paper's size is --width 1 --image-size 224 --epochs 100.
"""

from common import load, options, protocols, scores, show, thumbnail_baseline

import featurelung as fl

PAPER = {
    "cnn": {None: 0.8569, "hessian": 0.8878, "region": 0.8714, "color": 0.9236, "cluster": 0.9584},
    "attention_lstm": {
        None: 0.8769,
        "hessian": 0.8961,
        "region": 0.8828,
        "color": 0.9461,
        "cluster": 0.9712,
    },
}

# A network this small, on a thousand images, underfits with the paper's settings.
TRAINING = {
    "batch_size": 16,
    "anneal": True,
    "dropout": 0.3,
    "validation_fraction": 0,
}

# At the CNN's rate, the LSTM often collapses to one class.
RATES = {"cnn": 2e-3, "attention_lstm": 8e-4}

settings = options(__doc__, width=0.5, image_size=64, epochs=50, data="lung-ct-cancer")
size = {"width": settings.width, "image_size": settings.image_size, "epochs": settings.epochs}
configurations = [(network, enhancer) for network in PAPER for enhancer in PAPER[network]]
if settings.quick:
    size, configurations = {"width": 0.1, "image_size": 40, "epochs": 2}, configurations[-1:]
data = load(settings.data, settings.quick)
_, splits = protocols(data, train_size=0.8)


def row_of(model):
    row = {}
    for protocol, ((train, test),) in splits.items():
        training = data.subset(train)
        metrics = scores(model.fit(training.images, training.target), data.subset(test))
        row |= {
            f"accuracy by {protocol}": metrics["accuracy"],
            f"balanced by {protocol}": metrics["balanced_accuracy"],
        }
    return row


rows = {"8x8 thumbnail": row_of(thumbnail_baseline())}
for network, enhancer in configurations:
    recipe = fl.recipes.azam2023(enhancer, network, **size)
    recipe["classify"].set_params(learning_rate=RATES[network], **TRAINING)
    name = f"{network}, {enhancer or 'masked only'}"
    print(f"Training {name}", flush=True)
    rows[name] = {**row_of(recipe), "paper": PAPER[network][enhancer]}
show(f"Holdout 0.8, with {size}", rows)
