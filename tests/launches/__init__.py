"""What the judge was given in real runs, and what it said: a file a build, and a line a launch."""

import json
from dataclasses import replace
from pathlib import Path

from matrix.core.adapters import adapter_for
from matrix.runner.launch.launch import Launch
from matrix.runner.launch.records import Record
from matrix.runner.launch.running import RankId
from matrix.runner.launch.sampling import Crash, Hang

FOLDER = Path(__file__).parent


def recordings():
    return {
        (file.stem, each["variant"]): each
        for file in sorted(FOLDER.glob("*.jsonl"))
        for each in map(json.loads, file.read_text().splitlines())
    }


def launch_from(fields):
    record = adapter_for(Record).validate_python
    return replace(
        Launch(**fields),
        ranks={RankId(*rank): record(each) for rank, each in fields["ranks"]},
        crashes={RankId(*rank): Crash(**each) for rank, each in fields["crashes"]},
        launcher=record(fields["launcher"]),
        hang=fields["hang"] and adapter_for(Hang).validate_python(fields["hang"]),
    )
