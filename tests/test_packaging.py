import tomllib

from packaging.requirements import Requirement

from tests.support.service import ROOT

REQUIREMENTS = {
    requirement.name: requirement
    for requirement in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
}


def test_torch_is_a_range_that_holds_the_pin():
    allowed = REQUIREMENTS["torch"].specifier
    assert list(allowed.filter(["2.10.0", "2.11.0", "2.13.0+cpu", "2.14.0"])) == ["2.11.0", "2.13.0+cpu"]
    assert "torch==2.13.0" in (ROOT / "constraints.txt").read_text().split()


def test_windows_is_not_asked_for_uvloop():
    marker = REQUIREMENTS["uvloop"].marker
    assert [marker.evaluate({"sys_platform": name}) for name in ("win32", "linux")] == [False, True]
