"""Lists the files that belong to a source folder."""

from pathlib import Path

from matrix.errors import UsageError
from matrix.git import git


def tree_files(folder: Path) -> list[str]:
    """Return the folder's files. In a git checkout, those that git ignores are left out."""
    if not (folder / ".git").exists():
        found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
        return sorted(str(path.relative_to(folder)) for path in found)
    # A hidden file that git does not track may be private, and the source goes into bundles.
    untracked = _git_files(folder, "-o", "--exclude-standard", "-x", ".*", "-x", "!.*ignore")
    names = _git_files(folder, "--recurse-submodules") | untracked
    _check_case(folder, names)
    return sorted(n for n in names if (folder / n).is_symlink() or (folder / n).is_file())


def _check_case(folder: Path, names: set[str]) -> None:
    """Refuse a checkout in which two of git's files are one, since its disk ignores case."""
    if not (folder / ".GIT").exists():
        return
    seen: dict[str, str] = {}
    for name in sorted(names):
        twin = seen.setdefault(name.casefold(), name)
        if twin != name:
            raise UsageError(
                f"the disk of {folder} ignores case, so it cannot hold both {twin} and {name};"
                " use another disk for it (for `bisect`, set MPI_MATRIX_CACHE)"
            )


def _git_files(folder: Path, *options: str) -> set[str]:
    return set(git(folder, "ls-files", "-z", *options).stdout.split("\0")[:-1])
