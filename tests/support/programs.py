"""Outside programs that some tests need."""

import os
import shutil

import pytest


def require_installed(found, name):
    """Gives `found`. Without it the test is skipped, except in CI, which has to install everything."""
    if not found:
        assert not os.environ.get("CI"), f"CI must install {name}"
        pytest.skip(f"{name} is not installed, so the tests that need it do not run")
    return found


def require_program(name):
    """The program's path. Debian keeps servers in /usr/sbin, which is not on every user's PATH."""
    return require_installed(shutil.which(name) or shutil.which(name, path="/usr/sbin"), name)
