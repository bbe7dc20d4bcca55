"""Tells whether a test is about to make a launch, and whether it has made one."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

LAUNCHER = re.compile(r"(mpiexec|mpirun|srun)(\.\w+)?")
SHELL = re.compile(r"(ba|da|k|z)?sh")
BEFORE_A_COMMAND = re.compile(r"(?s)\w+=.*|[!{]|if|then|elif|else|while|until|do")
WRAPPER = re.compile(
    r"env|exec|eval|command|time|timeout|nohup|nice|setsid|stdbuf|taskset|numactl|xargs|sudo"
    r"|[sl]trace|perf|valgrind|uv|poetry|conda"
)
ASKS_ABOUT_IT = re.compile(r"--?(version|V|help|h|info|usage)")
# A comment, a redirection, the end of a command, or a word.
TOKEN = re.compile(
    r"""#.*|\d*[<>]+&?\s*[^\s;&|()]*|([;&|()`\n])"""
    r"""|((?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()`<>'"])+)"""
)


def is_a_launch(words):
    """Return whether a command starts a launcher with a program, be it through a shell."""
    while words and BEFORE_A_COMMAND.fullmatch(words[0]):
        words = words[1:]
    names = [os.path.basename(word) for word in words]
    if not words or words[:2] in (["command", "-v"], ["command", "-V"]):
        return False
    if LAUNCHER.fullmatch(names[0]):
        has_a_program = any(not re.fullmatch(r"-.*|\d+", word) for word in words[1:])
        return has_a_program and not ASKS_ABOUT_IT.fullmatch(words[1])
    if SHELL.fullmatch(names[0]):
        pairs = pairwise(words)
        return any(has_a_launch(text) for flag, text in pairs if re.fullmatch(r"-\w*c", flag))
    starts = (at for at, n in enumerate(names) if LAUNCHER.fullmatch(n) or SHELL.fullmatch(n))
    return bool(WRAPPER.fullmatch(names[0])) and is_a_launch(words[next(starts, len(words)) :])


def has_a_launch(text):
    commands = [[]]
    for end, word in TOKEN.findall(text.replace("\\\n", "")):
        if end:
            commands.append([])
        elif word:
            if (within := re.search(r'"[^"]*?\$\((.*)\)', word)) and has_a_launch(within[1]):
                return True
            commands[-1].append(re.sub(r"""(?s)(['"])(.*?)\1""", r"\2", word))
    return any(map(is_a_launch, commands))


class Launches:
    """The launches that the runner has been told of, as its `mailbox.py` keeps them."""

    def __init__(self, home):
        self.folder = Path(json.loads((home / "context.json").read_text())["launches"])
        self.seen = set(os.listdir(self.folder))

    def has_new(self):
        """Return whether a launcher has started since the last call."""
        new = set(os.listdir(self.folder)) - self.seen
        self.seen |= new
        files = filter(Path.exists, (self.folder / name / "launch.json" for name in new))
        return any(not json.loads(file.read_text()).get("is_singleton") for file in files)
