"""Does a tumour's image tell more of survival than the clinic does?

python examples/survival.py FOLDER     the lung-ct-survival set; writes to survival-study/
python examples/survival.py --quick    a few phantoms; writes nothing
"""

import sys

from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import featurelung as fl

is_quick = "--quick" in sys.argv
if is_quick:
    data = fl.make_phantoms(36, 8, size=64, sample="scan", survival=True, random_state=0)
    region, covariates = "nodule", ["age", "sex"]
elif len(sys.argv) == 2:
    data = fl.load_dataset(sys.argv[1], sample="scan", time="days", event="died")
    # Histology is left out: the two sites record it in different words.
    region, covariates = "tumour", ["age", "t_stage", "n_stage", "m_stage"]
else:
    sys.exit(__doc__)

radiomics = fl.recipes.radiomics(region, classifier="cox")
clinic = fl.CovariateFeatures(covariates, on_missing="nan")
models = {
    "clinical": make_pipeline(clinic, SimpleImputer(strategy="median"), fl.CoxModel()),
    "radiomics": radiomics,
    "both": fl.recipes.with_ending(radiomics, covariates=covariates),
}

# The sites differ in survival, so a model can score by knowing the site. In the first study, the
# scores within sites are the fair ones. The second asks whether a model carries over.
for name, protocol in {"within-sites": {"cv": 5}, "across-sites": {"leave_out": "site"}}.items():
    result = fl.evaluate(models, data, horizon=730, verbose=not is_quick, **protocol)
    print(f"\n{name}\n{result}")
    for model in ("radiomics", "both"):
        gain = result.compare(model, "clinical").loc["c_index"]
        print(
            f"C-index of {model} less clinical: {gain['value']:+.2f}"
            f" ({gain['low']:+.2f} to {gain['high']:+.2f})"
        )
    if not is_quick:
        result.save(f"survival-study/{name}")
        result.to_html(f"survival-study/{name}/report.html")
