"""A plugin for the pytest that a script launches: a rank tells of each failure as it happens.

pytest would do so at its end, which never comes if the other ranks wait for the one that failed.
No test runs or ends differently.
"""

import os
import re
from xml.etree import ElementTree

NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def pytest_configure(config):
    if "MPI_MATRIX_RANK" in os.environ:
        config.pluginmanager.register(Failures(getattr(config.option, "xmlpath", None)))


class Failures:
    def __init__(self, junit):
        self.junit = junit and os.path.abspath(os.path.expanduser(os.path.expandvars(junit)))
        self.suite = ElementTree.Element("testsuite")
        self.errors = os.fdopen(os.dup(2), "w", errors="replace")  # pytest is not capturing now

    def pytest_runtest_logreport(self, report):
        if not report.failed:
            return
        told = (
            f"rank {os.environ['MPI_MATRIX_RANK']} failed {report.nodeid}:\n{report.longreprtext}"
        )
        print(f"\n{told}", file=self.errors, flush=True)
        if self.junit:
            self.write(report, told)

    def write(self, report, told):
        """Write the failures so far to the JUnit file, which pytest replaces at its end."""
        path, bracket, parameters = report.nodeid.partition("[")
        *groups, name = re.sub(r"\.py(?=::)", "", path).replace("/", ".").split("::")
        names = {
            "classname": ".".join(groups),
            "name": NOT_XML.sub("?", name + bracket + parameters),
        }
        message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
        case = ElementTree.SubElement(self.suite, "testcase", names)
        failure = ElementTree.SubElement(case, "failure", message=NOT_XML.sub("?", message))
        failure.text = NOT_XML.sub("?", told)
        os.makedirs(os.path.dirname(self.junit), exist_ok=True)
        ElementTree.ElementTree(self.suite).write(self.junit, "utf-8", xml_declaration=True)
