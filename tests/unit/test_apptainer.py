import pytest

from matrix.core.errors import BrokenError
from matrix.engines import apptainer

ON_UBUNTU = (
    "ERROR  : Could not write info to setgroups: Permission denied\n"
    "ERROR  : Error while waiting event for user namespace mappings: no event received\n"
)


@pytest.mark.parametrize(
    ("switch", "remedy"),
    [("1\n", "kernel.apparmor_restrict_unprivileged_userns=0"), ("0\n", "apptainer-suid")],
)
def test_a_denied_user_namespace_has_its_remedy(tmp_path, monkeypatch, switch, remedy):
    file = tmp_path / "apparmor_restrict_unprivileged_userns"
    file.write_text(switch)
    monkeypatch.setattr(apptainer, "_APPARMOR_SWITCH", file)
    error = apptainer.explain_failure(BrokenError("the runner ended", ON_UBUNTU))
    assert remedy in str(error)
    assert error.log == ON_UBUNTU
    other = BrokenError("the runner ended", "FATAL: no space left on device")
    assert apptainer.explain_failure(other) is other
