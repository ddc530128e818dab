"""Errors that name the image at fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence


class ImageError(ValueError):
    """An image could not be read or processed. The message names it, the step and the cause.

    Parameters
    ----------
    image : str
        The file, or the place in X.
    cause : str
        What is wrong, and what to do about it.
    step : str, optional
        The class of the step that was at work.

    Attributes
    ----------
    line : int, optional
        The line of the manifest that names the file.

    See Also
    --------
    extract, predict

    Examples
    --------
    >>> import featurelung as fl
    >>> try:
    ...     fl.read_images("missing.png")
    ... except fl.ImageError as error:
    ...     print(error.cause)
    there is no such file. Check the path
    """

    line: int | None = None

    def __init__(self, image: str, cause: str, step: str | None = None) -> None:
        super().__init__(image, cause, step)
        self.image, self.cause, self.step = image, cause, step

    def __str__(self) -> str:
        return f"{self.image}: {self.cause}" + (f" (in {self.step})" if self.step else "")


class MissingImageError(ImageError, FileNotFoundError):
    """An image's file does not exist."""


class NoImageError(ImageError):
    """A DICOM object is no image, but a report, a plan or a mask, as `kind` says."""

    def __init__(self, image: str, kind: str, is_mask: bool = False) -> None:
        fix = "Give it as a mask" if is_mask else "Give the images instead"
        super().__init__(image, f"is {kind}, not an image. {fix}")
        self.args = image, kind, is_mask
        self.kind, self.is_mask = kind, is_mask


class UnsupportedError(ValueError):
    """A file is intact, but cannot be used. The message follows the file's name."""


OnError = Callable[[ImageError], None]


class reading:
    """A context that names the file in whatever a format's library raises."""

    def __init__(self, image: object) -> None:
        self.image = image

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(
            error, ImageError | ImportError | MemoryError
        ):
            return
        if isinstance(error, UnsupportedError):
            raise ImageError(str(self.image), str(error)) from None
        # ITK puts its own source file first and the cause last.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip(" .")
        raise ImageError(
            str(self.image),
            f"cannot be read: {cause}. If it is damaged or cut short, export it again",
        ) from error


def joined(words: Sequence[str]) -> str:
    """Return "a, b and c", with semicolons if the parts have commas of their own."""
    if len(words) < 2:
        return "".join(words)
    if any(", " in word for word in words):
        return f"{'; '.join(words[:-1])}; and {words[-1]}"
    return f"{', '.join(words[:-1])}{',' * any(' and ' in word for word in words)} and {words[-1]}"


def listing(items: list[str], most: int = 5) -> str:
    """Join the first few items, and count the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


class blaming:
    """A context that names the image and the innermost step in whatever goes wrong."""

    def __init__(self, image: str, step: str) -> None:
        self.image, self.step = image, step

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ImageError):
            error.step = error.step or self.step
        # These are the installation's fault or the machine's, not this image's.
        elif isinstance(error, Exception) and not isinstance(
            error, ImportError | MemoryError | OSError
        ):
            raise ImageError(self.image, str(error), self.step) from error
