"""Draw the README's picture from synthetic chests: python docs/overview.py"""

from pathlib import Path

from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.lungs.sheet import thumbnail

figure = Figure(figsize=(13, 3.5), dpi=110, layout="constrained")
front, axial, where, roc = figure.subplots(1, 4)

chests = fl.make_phantoms(2, 80, sample="scan", size=320, noise=12, random_state=3).images
(scan,) = make_pipeline(fl.DeepLabSegmenter(), fl.LungSides()).fit_transform(chests[1:])
front.imshow(thumbnail(scan.load(), 512))
front.set_axis_off()
fl.plot_masks(scan, ax=axial)

train, new = (fl.make_phantoms(12, 2, random_state=seed) for seed in (0, 1))
model = fl.recipes.default().fit(train.images, train.target)
fl.plot_explanation(fl.explain(model, new.images[2], background=train.images), ax=where)

study = fl.make_phantoms(36, 24, sample="scan", size=96, random_state=0)
result = fl.evaluate(
    {"radiomics": fl.recipes.radiomics("nodule")}, study, leave_out="site", audit=False
)
fl.plot_roc(result, ax=roc)

titles = "A whole scan, segmented", "One of its slices", "Where the model looked", "Sites left out"
for ax, title in zip(figure.axes, titles, strict=False):
    ax.set_title(title)
figure.savefig(Path(__file__).with_suffix(".png"))
