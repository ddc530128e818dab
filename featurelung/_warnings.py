"""The categories of our warnings, so that users can filter them."""


class FeaturelungWarning(UserWarning):
    """The base of all our warnings.

    See Also
    --------
    DataWarning, SafeguardWarning

    Examples
    --------
    >>> import warnings
    >>> import featurelung as fl
    >>> with warnings.catch_warnings(action="error", category=fl.FeaturelungWarning):
    ...     data = fl.make_phantoms(2, 1, size=64)
    """


class DataWarning(FeaturelungWarning):
    """Part of the input was left out, or is not what it seems to be.

    See Also
    --------
    SafeguardWarning, ImageError

    Examples
    --------
    >>> import warnings
    >>> import featurelung as fl
    >>> with warnings.catch_warnings(action="ignore", category=fl.DataWarning):
    ...     data = fl.make_phantoms(2, 1, size=64)
    """


class SafeguardWarning(FeaturelungWarning):
    """A safeguard could not run, such as the check for lung or folds that keep patients apart.

    See Also
    --------
    DataWarning

    Examples
    --------
    >>> import warnings
    >>> import featurelung as fl
    >>> with warnings.catch_warnings(action="error", category=fl.SafeguardWarning):
    ...     data = fl.make_phantoms(2, 1, size=64)
    """
