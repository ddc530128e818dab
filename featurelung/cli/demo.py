"""featurelung demo"""

from __future__ import annotations

from pathlib import Path

import joblib
from sklearn.model_selection import GridSearchCV

import featurelung as fl
from featurelung.cli.demo_files import FOLDERS, write_scans, write_slices
from featurelung.cli.output import results
from featurelung.cli.run import Run
from featurelung.cli.train import REPORTS, save_model, write_reports


def demo(run: Run, out: Path, overwrite: bool) -> None:
    """Write phantoms, and the model and reports of a study on them."""
    with results(out, [*FOLDERS, "model.joblib", *REPORTS], overwrite, run.inputs) as draft:
        print("The images are synthetic, so the scores below say nothing about real patients.\n")
        write_scans(draft)
        data = fl.load_dataset(write_slices(draft))
        pipeline = fl.recipes.amin2021("elm", n_jobs=run.jobs).set_params(select__n_generations=10)
        search = GridSearchCV(
            pipeline, {"classify__n_hidden": [50, 200]}, cv=fl.PatientHoldout(0.7, random_state=0)
        )
        result = fl.evaluate(
            {"the amin2021 recipe on synthetic data": search},
            data,
            n_splits=3,
            refit=True,
            n_jobs=run.jobs,
            verbose=True,
        )
        write_reports(result, draft)
        (fitted,) = result.models.values()
        save_model(fitted, draft / "model.joblib")
        print(
            f"\nThe search chose {fitted.best_params_}. Reloaded, the model says of four new"
            " phantoms:"
        )
        new = fl.make_phantoms(4, 1, random_state=1)
        predicted = joblib.load(draft / "model.joblib").predict(new.images)
        for label, truth in zip(predicted, new.frame["label"], strict=True):
            print(f"  {label} (truly {truth})")
