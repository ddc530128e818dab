"""A radiomics study of lung nodules, with each scanner maker left out in turn.

python examples/nodules.py FOLDER     the lung-ct-nodules set; writes to nodules-study/
python examples/nodules.py --quick    a few phantoms; writes nothing
"""

import sys

from sklearn.pipeline import make_pipeline

import featurelung as fl

is_quick = "--quick" in sys.argv
if is_quick:
    data = fl.make_phantoms(18, 8, size=64, sample="scan", random_state=0)
    covariates = ["age", "sex"]
elif len(sys.argv) == 2:
    data = fl.load_dataset(sys.argv[1], sample="scan")
    covariates = ["slice_thickness", "contrast"]  # The set has no ages.
else:
    sys.exit(__doc__)

radiomics = fl.ExtractorUnion(
    [("shape", fl.MorphologyFeatures("nodule")), ("glcm", fl.GLCMFeatures("nodule", bin_width=25))]
)
features = fl.ExtractorUnion(
    [("image", fl.ComBat(radiomics, batch="site")), ("clinic", fl.CovariateFeatures(covariates))]
)
model = make_pipeline(
    fl.AnnotatedMask("nodule"),
    fl.Resampler(spacing=1),
    features,
    fl.GeneticSelector(random_state=0),
    fl.LogitBoostClassifier(),
)
pipelines = {"mine": model, "ready": fl.recipes.radiomics("nodule")}
result = fl.evaluate(pipelines, data, leave_out="site", verbose=not is_quick)

print(result)
print("\nmine less ready:", result.compare("mine", "ready").round(3), sep="\n")
if not is_quick:
    result.save("nodules-study")
    result.to_html("nodules-study/report.html")
