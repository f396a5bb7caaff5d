import sys

from policyserve.policy.runtime import open_session
from tests.support.training import build


def test_a_session_keeps_no_copy_of_its_file():
    run = build("CartPole-v1").run
    file = run.export(run.agent).file
    holders = sys.getrefcount(file)
    session = open_session(file)
    assert sys.getrefcount(file) == holders and session.get_outputs()[0].name == "action"
