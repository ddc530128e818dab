"""Errors that name the image at fault."""

from __future__ import annotations


class ImageError(ValueError):
    """An image could not be read or processed. The message names it, the step and the cause."""

    def __init__(self, image: str, cause: str, step: str | None = None) -> None:
        super().__init__(image, cause, step)
        self.image, self.cause, self.step = image, cause, step

    def __str__(self) -> str:
        return f"{self.image}: {self.cause}" + (f" (in {self.step})" if self.step else "")


class MissingImageError(ImageError, FileNotFoundError):
    """An image's file does not exist."""


class blaming:
    """A context that names the image and the innermost step in whatever goes wrong."""

    def __init__(self, image: str, step: str) -> None:
        self.image, self.step = image, step

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ImageError):
            if not error.step:
                raise type(error)(error.image, error.cause, self.step) from error.__cause__
        # These are the installation's fault or the machine's, not this image's.
        elif isinstance(error, Exception) and not isinstance(
            error, ImportError | MemoryError | OSError
        ):
            raise ImageError(self.image, str(error), self.step) from error
