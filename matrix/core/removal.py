"""Removes what a program left behind. The runner uses it too, so standard library only."""

import shutil
import subprocess
from pathlib import Path


def remove_tree(path: Path) -> None:
    """Remove a file or a folder, even one whose owner took away its permissions."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        subprocess.run(["chmod", "-R", "u+rwX", path], check=False)
        shutil.rmtree(path)
