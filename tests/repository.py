"""Makes git histories."""

import subprocess


def git(folder, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *who, "-c", "commit.gpgsign=false", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.rstrip()


def commit(folder, subject, **files):
    for name, content in files.items():
        (folder / name).write_text(content)
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")
