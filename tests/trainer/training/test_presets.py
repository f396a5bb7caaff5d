import pytest

from tests.support.training import build


@pytest.mark.parametrize(
    ("joints", "expected"),
    [
        (2, {"twin": False, "n_step": 3, "noise": 0.15}),
        (3, {"twin": True, "n_step": 3, "noise": 0.15}),
        (11, {"twin": True, "n_step": 1, "noise": 0.15, "tau": 0.01, "actor_learning_rate": 3e-4}),
        (12, {"twin": True, "n_step": 1, "noise": 0.3, "tau": 0.02, "actor_learning_rate": 1e-3}),
    ],
)
def test_ddpgs_defaults_follow_the_number_of_action_values(joints, expected):
    spec = build("Wide-v0", env_kwargs={"inputs": 20, "outputs": joints}).spec
    assert spec.hyperparameters.model_dump(include=set(expected)) == expected
