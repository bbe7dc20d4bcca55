import json
import shlex
from string import Template

import pytest
import yaml

from matrix.cli.ci import plan
from matrix.cli.run import parse_request, run
from tests.command import HELLO, MPICH, OPENMPI


def jobs(command, *words, **options):
    said = command("plan", "--format=github", *words, **options)
    return json.loads(said.splitlines()[0])["include"]


def test_plan_knows_every_option_of_run():
    assert {each.name for each in run.params} <= {each.name for each in plan.params} | {"verbose"}


def test_each_job_is_asked_what_one_run_would_be(command):
    words = [
        str(HELLO),
        "--mpi",
        MPICH,
        "-j3",
        "--engine=LOCAL",
        "--base-image=me/base",
        "--resume",
    ]
    words += ["--image-cache=a.io/b", "--push-images", "--image-folder=my images"]
    words += ["--show=time,memory", "--strict", "-v", "--", "--jobs", "5"]
    (job,) = jobs(command, *words)
    given = shlex.split(job["args"])
    assert parse_request(given) == parse_request(words)
    assert {"--show=time", "--show=memory", "--strict", "--verbose"} <= set(given)


def test_the_planning_machines_variables_stay_there(command):
    (job,) = jobs(command, HELLO, "--mpi", MPICH, env={"MPI_MATRIX_PUSH_IMAGES": "1"})
    assert "--push-images" not in job["args"]


@pytest.mark.parametrize(
    "word", ["--shard=1/2", "--results=r", "--failed", "--slurm=2", "--sbatch=-N"]
)
def test_what_no_job_could_do_is_refused(command, word):
    said = command("plan", "--format=gitlab", HELLO, word, status=2)
    assert f"a plan takes no {word.partition('=')[0]}: " in said


@pytest.mark.parametrize("words", [[], ["--mpi=mpich"], ["-k", "view"], ["--env=nfs3"]])
def test_a_project_that_names_nothing_does_not_get_our_grid(command, words):
    assert "nothing to plan" in command("plan", "--format=github", *words, status=2)


def test_a_build_keeps_its_cache_when_it_moves_to_another_shard(command):
    (alone,) = jobs(command, HELLO, "--mpi", OPENMPI)
    moved = jobs(command, HELLO, "--mpi", OPENMPI, "--mpi", MPICH, "--shards=4")
    assert moved[1]["images"] == alone["images"]
    assert len({job["images"] for job in moved}) == 4


def test_gitlabs_jobs_get_the_tags_and_any_text(command):
    text = "--var=A=\N{FIRE} 'b' \"c\" # $d: \\"
    child = yaml.safe_load(command("plan", "--format=gitlab", "--tags=big, x: y", HELLO, text))
    assert child["default"]["tags"] == ["big", "x: y"]
    assert shlex.split(child["mpi-matrix shard"]["script"][-1])[-1] == text
    assert "tags" not in yaml.safe_load(command("plan", "--format=gitlab", HELLO))["default"]


def test_a_fork_reads_the_default_branchs_cache_on_gitlab_and_never_writes_it(command):
    child = yaml.safe_load(command("plan", "--format=gitlab", HELLO, "--mpi", MPICH))
    job = child["mpi-matrix shard"]

    def keys(protected, fork=""):
        given = {"CI_COMMIT_REF_PROTECTED": protected, "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": fork}
        texts = [job["cache"]["key"], *job["cache"]["fallback_keys"]]
        return [Template(text).substitute(given | job["parallel"]["matrix"][0]) for text in texts]

    for other in (keys("false"), keys("false", "7"), keys("true", "7")):
        assert other[0] not in keys("true") and keys("true")[0] in other


def test_a_grid_whose_shards_are_all_lost_still_has_a_report(command):
    command("merge", "--partial", "one", "two")
    assert "the folder two is missing" in command("report", "--exit-code", status=3)
