"""Time everything, and write the tables of docs/performance.md. `make bench` runs this."""

import os
import subprocess
import sys
from pathlib import Path

# The libraries read these when they load, so each part gets a process of its own.
ONE_CORE = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
# Pictologics then compiles only what is called, in the untimed first run.
LAZY = {"PICTOLOGICS_DISABLE_WARMUP": "1"}

if __name__ == "__main__":
    scripts = {
        "scale.py": {},
        "regions.py": ONE_CORE | LAZY,
        "stages.py": ONE_CORE | LAZY,
        "maps.py": ONE_CORE,
        "teaching.py speed": ONE_CORE,
        "interfaces.py": ONE_CORE,
    }
    for command, environment in scripts.items():
        script, *arguments = command.split()
        subprocess.run(
            [sys.executable, Path(__file__).with_name(script), *arguments],
            env=os.environ | environment,
            check=True,
        )
