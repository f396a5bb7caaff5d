import re
import tomllib

from packaging.requirements import Requirement

from tests.support.service import ROOT

REQUIREMENTS = {
    requirement.name: requirement
    for requirement in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
}


def test_each_pin_is_within_its_requirement():
    pins = dict(line.lower().replace("_", "-").split("==") for line in (ROOT / "constraints.txt").read_text().split())
    assert [name for name, requirement in REQUIREMENTS.items() if pins[name] not in requirement.specifier] == []


def test_the_image_has_the_projects_python():
    version = (ROOT / ".python-version").read_text().strip()
    assert set(re.findall(r"FROM python:([\d.]+)", (ROOT / "Dockerfile").read_text())) == {version}


def test_windows_is_not_asked_for_uvloop():
    marker = REQUIREMENTS["uvloop"].marker
    assert [marker.evaluate({"sys_platform": name}) for name in ("win32", "linux")] == [False, True]
