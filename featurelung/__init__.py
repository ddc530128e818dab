"""Lung CT and X-ray classification as one scikit-learn pipeline. For research, not diagnosis."""

import lazy_loader

from featurelung._version import __version__ as __version__

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
