"""The package's metadata."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="featurelung",
    version=runpy.run_path(str(HERE / "featurelung" / "_version.py"))["__version__"],
    description="Lung CT and X-ray classification as one scikit-learn pipeline",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="BSD-3-Clause",
    python_requires=">=3.11",
    packages=find_packages(include=["featurelung", "featurelung.*"]),
    package_data={
        "featurelung": ["py.typed", "*.pyi"],
        "featurelung.inference.modality": ["recogniser.onnx", "recogniser.md"],
        "featurelung.evaluation.report": ["*.html"],
        "featurelung.lungs": ["*.html"],
        "featurelung.segmentation": ["weights/*"],
    },
    install_requires=(HERE / "requirements.txt").read_text(encoding="utf-8").split(),
    extras_require={
        "torch": ["torch>=2.13", "torchvision", "timm>=1.0", "onnx>=1.18", "onnxscript>=0.5"],
        "hpelm": ["hpelm>=1.0.10"],
        "docs": ["furo", "myst-parser", "sphinx"],
        "dev": [
            "dask[distributed]",
            "imbalanced-learn",
            "import-linter",
            "mypy",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "statsmodels",
        ],
    },
    entry_points={"console_scripts": ["featurelung = featurelung.cli.app:main"]},
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Image Recognition",
    ],
)
