"""Draw the README's picture from synthetic chests: python docs/overview.py"""

from pathlib import Path

from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.lungs.sheet import thumbnail

figure = Figure(figsize=(13, 3.9), dpi=110, layout="constrained")
front, texture, where, survival = figure.subplots(1, 4)

chests = fl.make_phantoms(2, 80, sample="scan", size=320, noise=12, random_state=3).images
(scan,) = make_pipeline(fl.DeepLabSegmenter(), fl.LungSides()).fit_transform(chests[1:])
front.imshow(thumbnail(scan.load(), 512))
front.set_axis_off()

plane = scan.slices()[int(scan.masks["lesion"].sum(axis=(1, 2)).argmax())]
maps = fl.feature_maps(fl.GLCMFeatures(features=["joint_entropy"]), plane, radius=3)
texture.imshow(plane.pixels, "gray", vmin=-1350, vmax=150)
texture.imshow(maps["lung_glcm_joint_entropy"], "magma")
texture.set_axis_off()

train, new = (fl.make_phantoms(12, 2, random_state=seed) for seed in (0, 1))
model = fl.recipes.default().fit(train.images, train.target)
fl.plot_explanation(fl.explain(model, new.images[2], background=train.images), ax=where)

study = fl.make_phantoms(120, 12, sample="scan", size=64, survival=True, random_state=0)
recipe = fl.recipes.radiomics("nodule", classifier="cox")
fl.plot_survival(fl.evaluate(recipe, study, leave_out="site", audit=False), ax=survival)

titles = "A whole scan, segmented", "A map of entropy", "Where the model looked", "Sites left out"
for ax, title in zip(figure.axes, titles, strict=False):
    ax.set_title(title)
figure.savefig(Path(__file__).with_suffix(".png"))
