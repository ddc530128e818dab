"""Writing a command's results whole, and only where it may."""

from __future__ import annotations

import hashlib
import json
import os
import signal
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import xxhash

from featurelung.cli.run import say
from featurelung.io.atomic import clear_drafts, draft_folder, flush_to_disk, turn_in

# In each folder of results: the files that commands wrote, with the hashes they may have.
LISTING = ".featurelung.json"
_Listing = dict[str, list[str]]


@contextmanager
def results(
    folder: Path,
    names: Sequence[str],
    overwrite: bool,
    inputs: Collection[Path],
    *,
    chosen: str | None = None,
) -> Iterator[Path]:
    """Yield a hidden folder whose files move into `folder` once the block has succeeded.

    Parameters
    ----------
    names : sequence of str
        The files and folders that the command writes.
    overwrite : bool
        Whether files that an earlier run listed as its own may be replaced.
    inputs : collection of paths
        What the command reads, which is never replaced. The block may add to it.
    chosen : str, optional
        The name that the user gave as `--out`, which may be taken although it is not listed. The
        file that has it is then set aside.
    """
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file. Choose another --out.")
    for path in (folder / name for name in names):
        if path.is_dir() and (path.suffix or path.name == chosen):
            raise IsADirectoryError(f"{path} is a folder. Choose another --out.")
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(
                f"{path} exists. Pass --overwrite to replace it, or choose another --out."
            )
    # No work is done for results that are already known to have no place.
    _check_replaceable(folder, [n for n in names if not (folder / n).is_dir()], inputs, chosen)
    with _created(folder):
        clear_drafts(folder)
        with draft_folder(folder) as staging:
            draft = staging / "results"
            draft.mkdir()
            yield draft
            with turn_in(folder):
                if not overwrite:
                    _yield_to_other_run(draft, folder, names)
                _publish(draft, folder, names, inputs, chosen)
    say(f"Wrote {', '.join(str(folder / name) for name in names if (folder / name).exists())}")


def _yield_to_other_run(draft: Path, folder: Path, names: Sequence[str]) -> None:
    """Where results have appeared since this run began, keep both those and its own."""
    written = [*names, *os.listdir(draft)]
    if taken := [folder / name for name in written if os.path.lexists(folder / name)]:
        kept = draft.rename(_free_name(folder, "other_run"))
        raise FileExistsError(
            f"{taken[0]} appeared while this command ran, and is left as it is. This run's results"
            f" are in {kept}."
        )


def _publish(
    draft: Path, folder: Path, names: Sequence[str], inputs: Collection[Path], chosen: str | None
) -> None:
    """Do all that can fail or takes room, and only then move the files."""
    new: _Listing = {}
    for path in filter(Path.is_file, sorted(draft.rglob("*"))):
        flush_to_disk(path)
        new[path.relative_to(draft).as_posix()] = [_digest(path)]
    _check_replaceable(folder, new, inputs, chosen)
    listed = {name: old for name, old in own_results(folder).items() if (folder / name).is_file()}
    earlier = {name for name in listed if name.split("/")[0] in names}
    edited = {name for name in earlier if _digest(folder / name) not in listed[name]}
    read = _identities(inputs)
    stale = {name for name in earlier - edited - set(new) if _identity(folder / name) not in read}

    # After a kill between two moves, both the old files and the new are still known as ours.
    during = listed | {name: listed.get(name, []) + digests for name, digests in new.items()}
    after = {name: digests for name, digests in listed.items() if name not in stale} | new
    for stage, listing in (("during", during), ("after", after)):
        (draft.parent / stage).write_text(json.dumps(listing, indent=0), encoding="utf-8")
        flush_to_disk(draft.parent / stage)
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with _uninterrupted():
        (draft.parent / "during").replace(folder / LISTING)
        for name in new:
            if name in edited or (name not in listed and os.path.lexists(folder / name)):
                _set_aside(folder / name)
            (draft / name).replace(folder / name)
        for name in stale:
            (folder / name).unlink()
        (draft.parent / "after").replace(folder / LISTING)


def _check_replaceable(
    folder: Path, names: Iterable[str], inputs: Collection[Path], chosen: str | None
) -> None:
    existing = [name for name in names if os.path.lexists(folder / name)]
    if not existing:
        return
    listed, read = own_results(folder), _identities(inputs)
    for name in existing:
        path = folder / name
        is_in_input_folder = any(_identity(parent) in read for parent in path.resolve().parents)
        if _identity(path) in read:
            raise FileExistsError(f"{path} is an input of this command. Choose another --out.")
        if name not in listed and (name != chosen or is_in_input_folder):
            raise FileExistsError(
                f"{path} is not listed as the result of an earlier run, so --overwrite leaves it"
                " alone. Move or delete it, or choose another --out."
            )


def own_results(folder: Path) -> _Listing:
    """Return the files that earlier runs listed in a folder."""
    try:
        listing = json.loads((folder / LISTING).read_text(encoding="utf-8"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return {name: digests for name, digests in listing.items() if ".." not in Path(name).parts}


def _set_aside(path: Path) -> None:
    """Keep a file that is not as a run left it, such as a corrected mask or an annotated table."""
    kept = path.rename(_free_name(path.parent, "edited", f"_{path.name}"))
    say(f"{path} is not as an earlier run wrote it. Your version is now {kept}")


def _free_name(folder: Path, start: str, end: str = "") -> Path:
    numbered = (folder / f"{start}{number}{end}" for number in count(1))
    return next(path for path in numbered if not os.path.lexists(path))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _identity(path: Path) -> tuple[int, int] | None:
    """Return what is the same for a file's links and for every spelling of its path."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    return {identity for path in paths if (identity := _identity(path))}


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Make a folder, and take it away again if nothing is written to it."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for path in missing:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C, which only the main thread gets."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
