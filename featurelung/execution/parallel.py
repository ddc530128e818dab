"""Running a function over many images with the memory of a few."""

from __future__ import annotations

import math
import os
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeVar

import cv2
from joblib import cpu_count, effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from featurelung.execution.call import is_collecting_failures, raise_first
from featurelung.execution.shutdown import Gate, delaying_exit
from featurelung.io.errors import ImageError
from featurelung.io.reuse import reusing_reads

_Result = TypeVar("_Result")
_Loaded = TypeVar("_Loaded", covariant=True)

# The most images in a thread's task or in a batch, and in the batches of all threads together.
_CHUNK, _MOST_AT_ONCE = 32, 128
# Images go into one batch up to this many voxels. Each step keeps the pixels of a 2D image, in
# float32, so these weigh more than a scan's.
_BATCH_VOXELS, _PIXEL_WEIGHT = 2**20, 8
# More threads than this do not speed up one image.
_MOST_THREADS = 4

# The cores that n_jobs leaves for each image, where it was set.
_share: ContextVar[int | None] = ContextVar("share", default=None)


class Loadable(Protocol[_Loaded]):
    """A lazy image."""

    @property
    def source(self) -> Any:
        """Where its pixels come from."""

    def load(self) -> _Loaded:
        """Return the form that computes."""


def threads_allowed() -> int:
    """Return how many threads a library may use for one image, here and now."""
    if (cores := _share.get()) is not None:
        return cores
    # joblib's and Dask's worker processes state their share of the cores in this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(share) if share.isdigit() else cpu_count(), _MOST_THREADS))


def has_spare_cores() -> bool:
    """Tell whether `n_jobs` leaves several cores for each image."""
    return (_share.get() or 1) > 1


def map_images(
    function: Callable[[_Loaded], _Result],
    images: Sequence[Loadable[_Loaded]],
    *,
    n_jobs: int | None = None,
    progress: str | None = None,
) -> list[_Result]:
    """Return `function` of each loaded image, in order."""
    each = partial(_each, function)
    results = dict(map_batches(each, images, most=1, n_jobs=n_jobs, progress=progress))
    return [results[position] for position in range(len(images))]


def attempt_images(
    function: Callable[[_Loaded], _Result],
    images: Sequence[Loadable[_Loaded]],
    *,
    n_jobs: int | None = None,
    progress: str | None = None,
) -> list[_Result | ImageError]:
    """Return `function` of each loaded image, or the error that it raised."""
    work = partial(_run_batch, partial(_each, function), keeps_going=True)
    results = dict(_run(work, images, 1, 1, n_jobs, progress, shuffle=False))
    return [results[position] for position in range(len(images))]


def map_batches(
    function: Callable[[list[_Loaded]], Iterable[_Result | ImageError]],
    images: Sequence[Loadable[_Loaded]],
    *,
    least: int = 1,
    most: int = _CHUNK,
    n_jobs: int | None = None,
    progress: str | None = None,
    shuffle: bool = False,
) -> Iterator[tuple[int, _Result]]:
    """Yield each image's position and result; `function` gives each of a batch one, or an error.

    A batch has `least` images, and up to `most` while they are small. `shuffle` keeps processes
    that share a cache folder from queueing behind each other.
    """
    work = partial(_run_batch, function, keeps_going=is_collecting_failures())
    failures = []
    for position, result in _run(work, images, least, most, n_jobs, progress, shuffle=shuffle):
        if isinstance(result, ImageError):
            failures.append((images[position], result))
        else:
            yield position, result
    raise_first(failures)


def _run(
    function: Callable[[list[Loadable[_Loaded]]], Iterable[_Result]],
    images: Sequence[Loadable[_Loaded]],
    least: int,
    most: int,
    n_jobs: int | None,
    progress: str | None,
    *,
    shuffle: bool,
) -> Iterator[tuple[int, _Result]]:
    order = _reading_order(images, shuffle)
    n_workers = effective_n_jobs(n_jobs)
    backend, _ = get_active_backend(prefer="threads")
    is_threaded = n_workers == 1 or getattr(backend, "uses_threads", False)
    gate = Gate()
    if is_threaded:
        function = partial(gate.run, function)
        n_chunks = 4 * n_workers if n_workers > 1 or progress else 1
        size = min(_CHUNK, max(least, math.ceil(len(order) / n_chunks)))
        most = min(most, _MOST_AT_ONCE // n_workers)
    else:
        # Each task sent to another process carries the segmenters' weights.
        size = math.ceil(len(order) / (2 * n_workers))
    chunks = _chunks(order, size, images)
    share = _share.get()
    if share is None and (n_jobs is not None or n_workers > 1):
        # With fewer images than workers, a scan's slices get the idle cores.
        share = max(1, n_workers // max(1, len(chunks))) if is_threaded else 1
    # As bound arguments, which Dask does not scatter, the images survive the death of a worker.
    tasks = [
        partial(_run_chunk, function, [images[i] for i in chunk], least, most, share, os.getpid())
        for chunk in chunks
    ]
    outputs: Iterable[list[_Result]] = (task() for task in tasks)
    if n_workers > 1:
        return_as = "generator" if backend.supports_return_generator else "list"
        parallel = Parallel(n_jobs, prefer="threads", batch_size=1, return_as=return_as)
        outputs = parallel(delayed(task)() for task in tasks)
    if progress:
        from rich.console import Console
        from rich.progress import track

        outputs = track(outputs, progress, len(tasks), console=Console(stderr=True))
    try:
        for chunk, results in zip(chunks, outputs, strict=True):
            yield from zip(chunk, results, strict=True)
    except BaseException as error:
        # A caller that now tidies up must not find a thread still writing. Ctrl-C cannot wait.
        gate.close(wait=isinstance(error, Exception))
        raise


def map_slices(
    function: Callable[[int], _Result], count: int, *, cores_each: int = 1
) -> Iterator[_Result]:
    """Yield `function` of each part's number, in order, on the cores that one image may use.

    Give each part more cores where the others mostly wait for the one that can use them.
    """

    def work(index: int) -> _Result:
        with delaying_exit():
            return function(index)

    def work_in_thread(index: int) -> _Result:
        _share.set(cores_each)
        return work(index)

    n_threads = min(threads_allowed(), count)
    if n_threads <= 1:
        yield from map(work, range(count))
        return
    pool = ThreadPoolExecutor(n_threads)
    try:
        # Only a few ahead, so that results do not pile up and Ctrl-C is heard.
        started = (pool.submit(copy_context().run, work_in_thread, index) for index in range(count))
        ahead = deque(islice(started, 2 * n_threads))
        while ahead:
            result = ahead.popleft().result()
            ahead.extend(islice(started, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def side_by_side(jobs: Sequence[Callable[[], _Result]]) -> list[_Result]:
    """Return the result of each of one image's jobs, any of which may use all of its cores."""
    return list(map_slices(lambda index: jobs[index](), len(jobs), cores_each=threads_allowed()))


def _reading_order(images: Sequence[Loadable[_Loaded]], shuffle: bool) -> list[int]:
    """Keep the slices of a volume together, so that it is decompressed once."""
    by_file: dict[object, list[int]] = {}
    for position, image in enumerate(images):
        by_file.setdefault(image.source.path or position, []).append(position)
    groups = list(by_file.values())
    if shuffle:
        random.Random().shuffle(groups)
    return [position for group in groups for position in group]


def _chunks(order: list[int], size: int, images: Sequence[Loadable[_Loaded]]) -> list[list[int]]:
    """Divide the work. A chunk may grow so that the records of one scan share its reading."""
    chunks: list[list[int]] = []
    previous = None
    for position in order:
        source = images[position].source
        whole = None if source.is_slice else source.path
        is_same_scan = whole is not None and whole == previous
        if not chunks or len(chunks[-1]) >= size + _CHUNK * is_same_scan:
            chunks.append([])
        chunks[-1].append(position)
        previous = whole
    return chunks


class _OpenCVThreads:
    """OpenCV has one setting for the whole process, which the last user puts back."""

    def __init__(self) -> None:
        self._lock, self._n_users, self._before = threading.Lock(), 0, 0

    @contextmanager
    def limited(self) -> Iterator[None]:
        with self._lock:
            if not self._n_users:
                self._before = cv2.getNumThreads()
                cv2.setNumThreads(threads_allowed())
            self._n_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    cv2.setNumThreads(self._before)


_opencv_threads = _OpenCVThreads()


def _run_chunk(
    function: Callable[[list[Loadable[_Loaded]]], Iterable[_Result]],
    images: list[Loadable[_Loaded]],
    least: int,
    most: int,
    share: int | None,
    caller: int,
) -> list[_Result]:
    token = _share.set(share)
    try:
        # Threads share OpenCV's pool; processes do not.
        is_worker = os.getpid() != caller or "OMP_NUM_THREADS" in os.environ
        results: list[_Result] = []
        with _opencv_threads.limited() if is_worker else nullcontext(), reusing_reads():
            for batch in _batches(images, least, most):
                with delaying_exit():
                    results += function(batch)
        return results
    finally:
        _share.reset(token)


def _batches(
    images: list[Loadable[_Loaded]], least: int, most: int
) -> Iterator[list[Loadable[_Loaded]]]:
    batch: list[Loadable[_Loaded]] = []
    total = 0
    for image in images:
        weight = _weight(image) if most > least and len(images) > 1 else 0
        if len(batch) >= least and (len(batch) >= most or total + weight > _BATCH_VOXELS):
            yield batch
            batch, total = [], 0
        batch.append(image)
        total += weight
    yield batch


def _weight(image: Loadable[_Loaded]) -> int:
    try:
        shape = image.source.shape
    except ImageError:
        return 0  # It will fail again in its batch.
    return int(math.prod(shape)) * (_PIXEL_WEIGHT if len(shape) == 2 else 1)


def _run_batch(
    function: Callable[[list[_Loaded]], Iterable[_Result | ImageError]],
    images: list[Loadable[_Loaded]],
    *,
    keeps_going: bool,
) -> list[_Result | ImageError]:
    loaded = _each(lambda image: image.load(), images)
    found = iter(function([image for image in loaded if not isinstance(image, ImageError)]))
    results = [image if isinstance(image, ImageError) else next(found) for image in loaded]
    for position, result in enumerate(results):
        if isinstance(result, ImageError):
            if not keeps_going:
                raise result
            # A traceback, or that of a cause, would keep the pixels alive.
            result.__traceback__ = result.__cause__ = result.__context__ = None
            results[position] = ImageError(result.image, result.cause, result.step)
    return results


def _each(function: Callable[[Any], _Result], images: list[Any]) -> list[_Result | ImageError]:
    results: list[_Result | ImageError] = []
    for image in images:
        try:
            results.append(function(image))
        except ImageError as error:
            results.append(error)
    return results
