"""Errors that name the image at fault."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class ImageError(ValueError):
    """An image could not be read or processed. The message names it, the step and the cause."""

    def __init__(self, image: str, cause: str, step: str | None = None) -> None:
        super().__init__(image, cause, step)
        self.image, self.cause, self.step = image, cause, step

    def __str__(self) -> str:
        return f"{self.image}: {self.cause}" + (f" (in {self.step})" if self.step else "")


class MissingImageError(ImageError, FileNotFoundError):
    """An image's file does not exist."""


@contextmanager
def blaming(image: str, step: str) -> Iterator[None]:
    """Name the image and the innermost step in whatever goes wrong."""
    try:
        yield
    except ImageError as error:
        if error.step:
            raise
        raise type(error)(error.image, error.cause, step) from error.__cause__
    except (ImportError, MemoryError, OSError):
        raise  # The installation's fault or the machine's, not this image's.
    except Exception as error:
        raise ImageError(image, str(error), step) from error
