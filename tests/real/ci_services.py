"""Stand-ins for GitHub Actions and GitLab, which run the steps in our own files.

Each job gets a new checkout. Artifacts and caches behave as the services document them.
"""

import contextlib
import json
import os
import re
import shutil
import string
import subprocess
import sys
import tempfile
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

import yaml

from tests.command import ROOT

# The versions that the stand-in plays, each with those of its inputs that the stand-in knows.
ACTIONS = {
    "actions/cache/restore@v6": {"path", "key", "restore-keys"},
    "actions/cache/save@v6": {"path", "key"},
    "actions/checkout@v7": {"repository", "ref", "path", "fetch-depth"},
    "actions/download-artifact@v8": {"name", "pattern", "path", "merge-multiple"},
    "actions/setup-python@v7": {"python-version"},
    "actions/upload-artifact@v7": {"name", "path", "overwrite", "include-hidden-files"},
}
_TOKEN = re.compile(r"'[^']*'|&&|\|\||!(?!=)|[A-Za-z][\w.-]*\(?")


def _load(file):
    return yaml.safe_load(Path(file).read_text())


class Service:
    """`lost` has the numbers of the shards that are cancelled, and so leave nothing."""

    installs, cache_suffix = False, ""

    def __init__(self, project, folder):
        self.project, self.folder, self.log = project, folder, ""
        self.caches, self.artifacts, self.statuses = {}, {}, {}

    @contextlib.contextmanager
    def machine(self, job):
        """Yield the variables of the job's machine, on which mpi-matrix is installed already."""
        yield {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def new_folder(self):
        self.folder.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.folder))

    def checkout(self):
        self.workspace = shutil.copytree(self.project, self.new_folder() / "project")
        return self.workspace

    def shell(self, script, folder, variables):
        words = ["bash", "-eo", "pipefail", "-c", f"exec 2>&1\n{script}"]
        done = subprocess.run(words, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE)
        self.log += done.stdout.decode()
        return done.returncode

    def store_cache(self, key, path):
        archive = self.new_folder() / f"cache.tar{self.cache_suffix}"
        subprocess.run(["tar", "-acf", archive, "-C", path, "."], check=True)
        self.caches[key] = archive

    def restore_cache(self, key, path):
        path.mkdir(exist_ok=True)
        subprocess.run(["tar", "-xf", self.caches[key], "-C", path], check=True)


class GitHub(Service):
    def call(self, lost=(), secrets=None, ref="refs/heads/main", **inputs):
        """Run the workflow, and return the report's status."""
        workflow = _load(ROOT / ".github/workflows/grid.yml")
        self._jobs, declared = workflow["jobs"], workflow[True]["workflow_call"]["inputs"]
        self._context = {
            "inputs": {name: each["default"] for name, each in declared.items()} | inputs,
            "secrets": secrets or {},
            "github": {"ref": ref, "event": {"repository": {"default_branch": "main"}}},
        }
        self.statuses = {}
        plan = self._job("plan")
        if self.statuses["plan"]:
            return self.statuses["plan"]
        self._context["needs"] = {"plan": {"outputs": plan}}
        self._shards = json.loads(plan["matrix"])["include"]
        return self.rerun(job["index"] for job in self._shards if job["index"] not in lost)

    def rerun(self, shards):
        for index in shards:
            self._job("shard", f" {index}", matrix=self._shards[index - 1])
        self.results = self.artifacts.get(self._job("report")["artifact"])
        return self.statuses["report"]

    def _job(self, name, suffix="", **more):
        job, steps = self._jobs[name], {}
        context = self._context | more | {"steps": steps}
        (step,) = (each for each in job["steps"] if each["uses"] == "./.mpi-matrix")
        given = {key: _filled(text, context) for key, text in step["with"].items()}
        checkout = self.checkout()
        with self.machine(name) as variables:
            self.statuses[name + suffix], outputs = self._action(given, checkout, variables)
        steps[step.get("id")] = {"outputs": outputs}
        return {key: _filled(text, context) for key, text in job.get("outputs", {}).items()}

    def _action(self, given, checkout, variables):
        action, temporary = _load(ROOT / "action.yml"), self.new_folder()
        inputs = {name: each.get("default") for name, each in action["inputs"].items()}
        assert given.keys() <= inputs.keys()
        steps, status = {}, 0
        context = {"inputs": inputs | given, "steps": steps, "runner": {"temp": str(temporary)}}
        context["github"] = self._context["github"]
        output, summary = temporary / "output", temporary / "summary"
        variables |= {"RUNNER_TEMP": str(temporary), "GITHUB_ACTION_PATH": str(ROOT)}
        variables |= {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(summary)}
        for step in action["runs"]["steps"][0 if self.installs else 1 :]:
            condition = step.get("if", "true").removeprefix("${{").removesuffix("}}")
            if (status and not re.search(r"always|cancelled", condition)) or not _value(
                condition, context
            ):
                continue
            values = step.get("env") or step.get("with") or {}
            values = {key: _filled(text, context) for key, text in values.items()}
            if "uses" in step:
                name = step["uses"].removeprefix("actions/").partition("@")[0]
                outputs = getattr(self, re.sub(r"\W", "_", name))(values)
            else:
                output.write_text("")
                status = self.shell(step["run"], checkout, variables | values) or status
                outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
            steps[step.get("id")] = {"outputs": outputs}
        self.summary = summary.read_text() if summary.exists() else ""
        return status, {k: _filled(v["value"], context) for k, v in action["outputs"].items()}

    def cache_restore(self, given):
        for start in given["restore-keys"].split():
            for key in reversed(self.caches):
                if key.startswith(start):
                    self.restore_cache(key, Path(given["path"]))
                    return {"cache-matched-key": key}
        return {}

    def cache_save(self, given):
        assert given["key"] not in self.caches
        self.store_cache(given["key"], given["path"])

    def upload_artifact(self, given):
        path, artifact = Path(given["path"]), self.new_folder()
        top, seen = path if path.is_dir() else path.parent, set()
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            name = str(file.relative_to(top))
            assert not set(name) & set('":<>|*?\r\n') and name.lower() not in seen, name
            seen.add(name.lower())
            if "/." not in f"/{name}" or given.get("include-hidden-files"):
                (artifact / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, artifact / name)
        self.artifacts[given["name"]] = artifact

    def download_artifact(self, given):
        for name, artifact in self.artifacts.items():
            if fnmatch(name, given["pattern"]):
                shutil.copytree(artifact, given["path"], dirs_exist_ok=True)


def _filled(text, context):
    def as_text(found):
        value = _value(found[1], context)
        return json.dumps(value) if isinstance(value, bool) else str(value)

    return re.sub(r"\$\{\{(.*?)\}\}", as_text, str(text), flags=re.DOTALL)


def _value(expression, context):
    """Evaluate one of GitHub's expressions, as the Python that it nearly is."""

    def in_python(found):
        token = found[0]
        if token.startswith("'") or token.endswith("("):
            return token
        if word := {"&&": " and ", "||": " or ", "!": " not ", "true": "True"}.get(token):
            return word
        value = context
        for name in token.split("."):
            value = (value or {}).get(name, "")
        return repr(value)

    functions = {"always": lambda: True, "cancelled": lambda: False, "format": str.format}
    return eval(f"({_TOKEN.sub(in_python, expression)})", functions)


class GitLab(Service):
    def call(self, lost=(), args="", shards="", **variables):
        """Run the pipeline and its child, and return the report's status."""
        given = {"MPI_MATRIX_ARGS": args, "MPI_MATRIX_SHARDS": shards}
        given |= {"MPI_MATRIX_PACKAGE": str(ROOT), "CI_COMMIT_REF_PROTECTED": "true"}
        given |= {"CI_COMMIT_BRANCH": "main", "CI_DEFAULT_BRANCH": "main"} | variables
        self.statuses, self.artifacts = {}, {}
        job = _load(ROOT / "ci/gitlab.yml")["mpi-matrix plan"]
        planned = self._job("plan", job | {"before_script": job["script"][:1]}, given, first=1)
        if self.statuses["plan"]:
            return self.statuses["plan"]
        self.child = child = _load(planned / "mpi-matrix.yml")
        shard, report = (child["default"] | child[f"mpi-matrix {n}"] for n in ("shard", "report"))
        # The machine's daemon stands for the service.
        own = {k: v for k, v in shard["variables"].items() if not k.startswith("DOCKER_")}
        matrix = shard["parallel"]["matrix"]
        for index, entry in enumerate(matrix, 1):
            if index not in lost:
                node = {"CI_NODE_INDEX": str(index), "CI_NODE_TOTAL": str(len(matrix))}
                self._job(f"shard {index}", shard, own | entry | node | given)
        assert shard["allow_failure"] or not lost, "GitLab skips even a job that runs `always`"
        self.results = self._job("report", report, given) / "results"
        return self.statuses["report"]

    def _job(self, name, job, variables, first=0):
        def expanded(text):
            return string.Template(text).substitute(defaultdict(str, variables))

        checkout, cache = self.checkout(), job.get("cache")
        if name == "report":
            for path, folder in self.artifacts.items():
                shutil.copytree(folder, checkout / path, symlinks=True)
        with self.machine(name.split()[0]) as machine:
            keys = map(expanded, [cache["key"], *cache["fallback_keys"]] if cache else [])
            if key := next((each for each in keys if each in self.caches), None):
                self.restore_cache(key, checkout / cache["paths"][0])
            lines = [*(job["before_script"] if self.installs else []), *job["script"][first:]]
            self.statuses[name] = self.shell("\n".join(lines), checkout, machine | variables)
        if cache and (checkout / cache["paths"][0]).exists():
            self.store_cache(expanded(cache["key"]), checkout / cache["paths"][0])
        for path in map(expanded, job["artifacts"]["paths"]):
            if (checkout / path).is_dir():
                self.artifacts[path] = checkout / path
        return checkout
