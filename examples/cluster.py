"""Features on a Dask cluster. Give Client a scheduler's address to use other machines."""

import joblib
import numpy as np
from dask.distributed import Client, LocalCluster

import featurelung as fl

if __name__ == "__main__":
    # Files must lie at the same paths on every worker; these phantoms travel as arrays.
    images = fl.make_phantoms(8, 2, random_state=0).images
    features = fl.recipes.default(memory=False)[:-1].fit(images)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config("dask", n_jobs=-1):
        rows = features.transform(images)
    print(
        f"{len(rows)} rows; the same as a serial run:"
        f" {np.array_equal(rows, features.transform(images))}"
    )
