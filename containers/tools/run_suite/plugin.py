"""pytest's plugin in each rank, which keeps the ranks in step and notes what came of each test."""

import faulthandler
import inspect
import os
import re
import sys
import tempfile
import time
import traceback
from collections import Counter

import pytest

from run_suite.lacks import lack_behind
from run_suite.launches import Launches, has_a_launch, is_a_launch
from run_suite.notes import ALONE, matches

# pytest-mpi's option, and those that projects define for the same purpose.
MPI_SWITCHES = ("with_mpi", "mpi", "run_mpi", "runmpi")
LAUNCHES_ITSELF = "it makes launches itself"
MADE_NO_LAUNCH = (
    "it ran on no ranks, since it seemed to start mpiexec, but made no launch of its own;"
    " start mpiexec only in tests, or in fixtures that they name"
)
IS_A_PROGRAM = "pytest finds no test in it; to run it as a program, name it to mpi-matrix run"
ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]+|\b0x(?:[57a]|ff)[0-9a-f]{10,11}\b")
TEMPORARY = re.compile(rf"{re.escape(tempfile.gettempdir())}/([^/\]]*?)[a-z0-9_]{{8}}(?![^/.\]-])")
GRACE_SECONDS = 0.5  # in which other ranks may come to the same failure
LISTING_SECONDS, MEETING_SECONDS, NAP_SECONDS = 10, 3, 0.001
UNUSED_TAG = 32767


def steady(text):
    """Return a text without what differs from one process to the next."""
    return ADDRESS.sub("0x...", TEMPORARY.sub(r"TMP/\1...", text.replace(os.getcwd(), ".")))


def summary_of(error):
    return "".join(traceback.format_exception_only(error)).strip()[:1000]


def real_mpi():
    """Return mpi4py's module if the tests have imported it, and not a mock of it."""
    module = sys.modules.get("mpi4py.MPI")
    return module if type(getattr(module, "COMM_WORLD", None)).__module__ == "mpi4py.MPI" else None


def size_of(item):
    """Return the number of ranks that mpi-pytest's marker asks for."""
    marker = item.get_closest_marker("parallel")
    if marker is None:
        return 1
    size = marker.args[0] if marker.args else marker.kwargs.get("nprocs", 3)
    size = getattr(getattr(item, "callspec", None), "params", {}).get("_nprocs", size)
    return size if isinstance(size, int) else next(iter(size))


class Rank:
    def __init__(self, notes):
        self.notes, self.order = notes, notes.order()
        self.is_alone = self.order["size"] == ALONE
        self.rank = 0 if self.is_alone else int(os.environ["MPI_MATRIX_RANK"])
        self.launch_folder = None if self.is_alone else os.environ.get("MPI_MATRIX_RECORDS")
        self.done, self.unrun_files, self.counts = set(self.order["done"]), {}, Counter()
        self.places = {}  # by id(), since an item's hash changes with its name
        self.has_sizes = self.is_testing = False
        self.name, self.began, self.end, self.error = "", 0.0, {}, None  # of the current test
        self.launches = Launches(notes.folder.parent) if self.is_alone else None
        self.launching_fixtures, self.has_failed_set_up = set(), False
        self.fault = ""  # why pytest itself could not go on

    # Configuration

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self):
        return (yield from self.noting_misuse())

    def noting_misuse(self):
        try:
            return (yield)
        except pytest.UsageError as error:
            lines = str(error).strip().splitlines()
            said = next((line for line in lines if "error: " in line), lines[0] if lines else "")
            self.fault = said.rpartition("error: ")[2]
            if re.search("unrecognized arg|Unknown config|required plugin", said):
                self.fault += "; if a plugin is missing, add it with --pip"
            raise

    def pytest_internalerror(self, excinfo):
        self.fault = summary_of(excinfo.value)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config):
        # The ranks would overwrite each other's coverage, and a launch has only a part of it.
        early_config.known_args_namespace.cov_source = []
        try:
            return (yield)
        except pytest.skip.Exception as error:
            raise pytest.UsageError(f"a conftest.py skips them all: {error}") from None
        except Exception as error:
            # pytest would word a conftest.py's missing module so that it looks like a failure.
            self.fail(error.__cause__ or error)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config):
        options = vars(config.option)
        if "numprocesses" in options:  # xdist's workers would be no ranks
            options.update(numprocesses=0, dist="no", tx=[])
        if not options.get("only_mpi") and not self.is_alone:
            options.update({name: True for name in MPI_SWITCHES if options.get(name) is False})
        return (yield from self.noting_misuse())

    def pytest_sessionstart(self):
        faulthandler.disable()  # a crash must reach the watcher as it is
        if not self.is_alone:
            sys.addaudithook(self.refuse_a_launch)

    def refuse_a_launch(self, event, arguments):
        """No launcher works within a rank, so such a test runs later, under none."""
        if self.is_testing and event in ("subprocess.Popen", "os.system"):
            words = arguments[0 if event == "os.system" else 1]
            words = [words] if isinstance(words, (str, bytes, os.PathLike)) else words
            words = list(map(os.fsdecode, words))
            if has_a_launch(words[0]) if event == "os.system" else is_a_launch(words):
                pytest.skip(LAUNCHES_ITSELF)

    # Collection

    def pytest_ignore_collect(self, collection_path, config):
        """Leave out a folder whose conftest.py has failed."""
        return os.path.relpath(collection_path, config.rootpath) in self.done or None

    def pytest_collect_file(self, file_path, parent):
        """unittest finds its tests in more files than pytest does."""
        is_unconfigured = parent.config.getini("python_files") == ["test_*.py", "*_test.py"]
        is_only_unittests = re.fullmatch(r"test(?!_)(?!.*_test\.py).*\.py", file_path.name)
        if not (is_unconfigured and is_only_unittests) or parent.session.isinitpath(file_path):
            return None
        has_cases = re.search(rb"(?m)^class .*TestCase", file_path.read_bytes())
        return pytest.Module.from_parent(parent, path=file_path) if has_cases else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector):
        name, is_file = collector.nodeid or ".", isinstance(collector, pytest.File)
        if name in self.done:  # it has failed, or is skipped
            collector.collect = list
            return (yield)
        if is_file:
            self.begin(name)
        report = yield
        if report.skipped:
            self.unrun_files[name] = "skipped", report.longrepr[2].removeprefix("Skipped: ")
        is_empty = report.passed and type(collector) is pytest.Module and not report.result
        if is_empty and b"__main__" in collector.path.read_bytes():
            self.unrun_files[name] = "skipped", IS_A_PROGRAM
        if is_file and not report.failed:
            self.finish()
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc):
        """A set of functions or types has another order in each process."""
        parametrize = metafunc.parametrize

        def in_order(argnames, argvalues, *words, **options):
            if isinstance(argvalues, (set, frozenset)):
                argvalues = sorted(argvalues, key=lambda value: steady(repr(value)))
            return parametrize(argnames, argvalues, *words, **options)

        metafunc.parametrize = in_order

    def pytest_itemcollected(self, item):
        """A conftest.py may put the rank into an item's id, so the name is made anew."""
        path = "::".join(filter(None, [item.parent.nodeid, item.name]))
        function = "::".join([item.parent.nodeid, getattr(item, "originalname", item.name)])
        name = steady(path)
        self.counts.update([(function,), name])
        if self.counts[name] > 1:
            name += f"#{self.counts[name] - 1}"
        place = self.counts[function,] - 1
        self.places[id(item)] = item, {"name": name, "function": function, "place": place}
        if item.get_closest_marker("parallel"):
            self.has_sizes = item.config.pluginmanager.has_plugin("mpi-pytest")

    def pytest_exception_interact(self, call, report):
        if report.when == "collect":
            error = call.excinfo.value
            if not self.name:  # it is a folder's conftest.py
                self.begin(report.nodeid)
            if lack := lack_behind(error):
                self.unrun_files[self.name] = "error", lack
                self.finish()
            else:
                self.fail(error.__cause__ or error, report.longreprtext)

    # Running

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        items, size = session.items, self.order["size"]
        for item in items:
            if id(item) not in self.places:  # some plugin has made it
                self.pytest_itemcollected(item)
        listing = [
            self.places[id(i)][1] | {"size": size_of(i) if self.has_sizes else size} for i in items
        ]
        host = os.uname().nodename
        self.notes.add(self.rank, unrun_files=self.unrun_files, listing=listing, host=host)
        self.wait_for(lambda each: each.listing is not None, LISTING_SECONDS)
        self.notes.agree_on_listings()
        # One rank may hand its `tmp_path` to the others, and each node has a /tmp of its own.
        if any(each.host not in ("", host) for each in self.notes.read()):
            shared = session.config.rootpath / ".pytest-tmp" / str(self.rank)
            shared.mkdir(parents=True, exist_ok=True)
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(shared))
        plan = self.order["plan"] or self.notes.plan()
        names = [t["name"] for t in plan if t["size"] == size and t["name"] not in self.done]
        if len(plan) <= self.order["isolates_up_to"]:
            del names[1:]
        indices = matches(plan, listing)
        chosen = {name: items[indices[name]] for name in names if indices[name] is not None}
        following = dict(zip(chosen, list(chosen.values())[1:], strict=False))
        for number, name in enumerate(names, 1):
            self.run_test(name, chosen.get(name), following.get(name), is_first=number == 1)
            is_put_off = self.end.get("outcome") == "launches" and self.is_alone
            if number == len(names) or is_put_off or not self.may_go_on(number, name):
                break
        session.testsfailed = 0  # they have been noted
        return True

    def run_test(self, name, item, following, is_first):
        self.begin(name)
        if item is None:
            self.end = {"outcome": "skipped", "message": "pytest did not collect it again"}
        else:
            self.is_testing = True
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            self.is_testing = False
            has_run = self.end.get("outcome") in ("passed", "failed")
            if self.is_alone and not self.has_own_launch(item) and has_run:
                # It may have reused the launch of a test before it, so it gets a new process.
                outcome = "error" if is_first else "launches"
                self.end = {"outcome": outcome, "message": MADE_NO_LAUNCH}
        self.finish()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        try:
            return (yield)
        finally:
            if self.is_alone and (
                self.launches.has_new() or self.launching_fixtures & set(fixturedef.argnames)
            ):
                self.launching_fixtures.add(fixturedef.argname)

    def has_own_launch(self, item):
        """An automatic fixture may only try the launcher, for tests that need all ranks."""
        names = getattr(item, "fixturenames", ())
        if real_mpi() and not self.has_failed_set_up and hasattr(item, "function"):
            names = inspect.signature(item.function).parameters
        return self.launches.has_new() or bool(self.launching_fixtures.intersection(names))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item):
        """unittest tells of a failure only after `tearDown`, which may wait for the other ranks."""

        def at_once(_, raised):
            error = raised[1]
            if isinstance(error, Exception):
                shown = item.repr_failure(pytest.ExceptionInfo.from_exc_info(raised))
                self.fail(error, str(shown))
            return add_error(_, raised)

        add_error = getattr(item, "addError", None)
        if add_error and not self.is_alone and not item.get_closest_marker("xfail"):
            item.addError = item.addFailure = at_once

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        report = yield
        self.error = call.excinfo.value if call.excinfo else None
        return report

    def pytest_runtest_logreport(self, report):
        so_far = self.end.get("outcome")
        if report.when == "setup":
            self.has_failed_set_up = report.failed
        if report.failed and so_far != "failed" and (lack := lack_behind(self.error)):
            self.end = {"outcome": "error", "message": lack}
        elif report.failed or report.outcome == "rerun":
            # pytest's words for a missing fixture say more than its exception does.
            is_telling = not isinstance(self.error, pytest.FixtureLookupError)
            self.fail(self.error if is_telling else None, report.longreprtext)
        elif report.skipped and not self.end:
            expected = getattr(report, "wasxfail", None)
            why = report.longrepr[2] if expected is None else f"it is expected to fail {expected}"
            why = why.removeprefix("Skipped: ").strip()
            self.end = {
                "outcome": "launches" if why == LAUNCHES_ITSELF else "skipped",
                "message": why,
            }
        elif report.passed and report.when == "call" and so_far in (None, "skipped"):
            self.end = {"outcome": "passed"}  # though some of its subtests may have been skipped

    def pytest_report_teststatus(self):
        """Print no letter for each test, which would stand before the first line of a failure."""
        return "", "", ""

    def begin(self, name):
        self.name, self.began, self.end = name, time.monotonic(), {}
        self.notes.add(self.rank, begins=name)
        if self.launch_folder:  # the launch's time limit starts anew
            with open(f"{self.launch_folder}/renewed", "a") as mark:
                mark.write(".")

    def finish(self):
        end = self.end or {"outcome": "skipped", "message": "pytest did not run it"}
        self.notes.add(self.rank, ends=self.name, seconds=time.monotonic() - self.began, **end)
        self.name = ""

    # Keeping in step

    def may_go_on(self, number, name):
        """Wait for all ranks, so that no message of the next test reaches this one.

        A rank may wait until another exits, as a pool's worker does. So the launch ends, and
        leaves the rest to the next, if the ranks do not soon meet.
        """
        have_met = self.wait_for(
            lambda each: each.listing is None or name in each.ends, MEETING_SECONDS
        )
        mpi = real_mpi()
        return self.notes.agree(f"after-{number}", have_met and not (mpi and mpi.Is_finalized()))

    def wait_for(self, has_come, seconds):
        began, mpi = time.monotonic(), real_mpi()
        while not all(map(has_come, self.notes.read())):
            if time.monotonic() > began + seconds:
                return False
            # Outside MPI, a rank would not send what it has buffered.
            if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
                mpi.COMM_WORLD.Iprobe(tag=UNUSED_TAG)
            time.sleep(NAP_SECONDS)
        return True

    def fail(self, error, shown=""):
        sys.stdout.write(f"{shown}\n")  # in one piece, since other ranks may print too
        sys.stdout.flush()
        # The judge reads the kind of an error from Python's own words for it.
        if error and not (shown and isinstance(error, AssertionError)):
            traceback.print_exception(error, limit=-1, chain=False)
        message = summary_of(error) if error else shown
        if self.is_alone and self.is_testing:
            if self.end.get("outcome") != "failed":
                self.end = {"outcome": "failed", "message": message, "traceback": shown}
        else:
            self.leave(message, shown)

    def leave(self, message, shown=""):
        """Leave with no teardown or MPI_Finalize, since other ranks may wait for this one."""
        name = self.name
        # What follows from another rank's leaving is no failure of this one.
        if name and not any(each.has_left for each in self.notes.read()):
            self.end = {"outcome": "failed", "message": message, "traceback": shown}
            self.finish()
            deadline = time.monotonic() + GRACE_SECONDS
            while time.monotonic() < deadline and not all(
                name in e.ends for e in self.notes.read()
            ):
                time.sleep(NAP_SECONDS)
            # The judge names the rank that leaves first, which is to be the same in every run.
            if any(each.has_failed(name) for each in self.notes.read()[: self.rank]):
                time.sleep(2 * GRACE_SECONDS)
        self.notes.add(self.rank, has_left=True)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
