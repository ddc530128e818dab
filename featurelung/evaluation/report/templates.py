"""What the HTML pages share: escaped templates and embedded pictures."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image


def fill_template(name: str, **values: Any) -> str:
    """Return a template of this package, with all text in the values escaped."""
    packages = ("featurelung.evaluation.report", "featurelung.lungs")
    loader = ChoiceLoader([PackageLoader(package, ".") for package in packages])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template(name).render(**values)


def jpeg_address(rgb: np.ndarray) -> str:
    """Return an address that holds a picture."""
    picture = io.BytesIO()
    Image.fromarray(rgb).save(picture, "jpeg", quality=88, subsampling=0)
    return data_address(picture, "jpeg")


def data_address(picture: io.BytesIO, kind: str) -> str:
    """Return an address that holds a picture's file."""
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"
