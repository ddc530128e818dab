"""featurelung demo"""

from __future__ import annotations

import featurelung as fl
from featurelung.cli import options as o
from featurelung.cli.output import results
from featurelung.cli.run import running
from featurelung.cli.train import REPORTS, save_model, write_reports

_FOLDERS = ("phantoms", "slices", "scans")


def demo(out: o.OutFolder, jobs: o.Jobs = -1, overwrite: o.Overwrite = False) -> None:
    """Run a whole study on synthetic chests: search, report, save, reload and predict."""
    names = [*_FOLDERS, "model.joblib", *REPORTS]
    with running(jobs) as run, results(out, names, overwrite, run.inputs) as draft:
        import joblib
        from sklearn.model_selection import GridSearchCV

        from featurelung.cli.demo_files import write_scans, write_slices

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
