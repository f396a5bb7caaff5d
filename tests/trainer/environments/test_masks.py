"""Each environment here fails its job on a masked action, in training, evaluation or settling."""

import numpy as np
import onnxruntime
import pytest

from tests.support.service import QUICK


def train(service, env, **kwargs):
    model = "-".join(map(str, (env, *kwargs.values())))
    service.train(env=env, env_kwargs=kwargs, model=model, steps=800, hyperparameters=QUICK | {"learning_rate": 0.01})
    return f"/v1/models/{model}"


def test_a_mask_from_a_method_is_required_in_queries(service):
    model = train(service, "MaskMethod-v0")
    assert service.post(f"{model}/act", {"observation": 0, "action_mask": [1, 1, 0]})["action"] == 1
    assert "trained with masks" in service.post(f"{model}/act", {"observation": 0}, status=422)["detail"]


def test_a_mask_in_the_observation_binds_every_way_of_asking(service):
    model = train(service, "MaskObserved-v0")

    def ask(route, mask, **options):
        return service.post(f"{model}/{route}", {"observation": {"observation": 0, "action_mask": mask}} | options)

    assert [ask("act", mask)["action"] for mask in ([1, 1, 1], [1, 1, 0], [1, 0, 0])] == [2, 1, 0]
    assert ask("act", [1, 0, 1], action_mask=[1, 1, 0])["action"] == 0
    assert ask("act", [1, 0, 0], risk={"alpha": 0.5})["action"] == 0
    assert {ask("act", [0, 1, 0], explore=1)["action"] for _ in range(20)} == {1}
    assert [entry["action"] for entry in ask("quantiles", [1, 0, 1])["distributions"]] == [0, 2]
    service.post(f"{model}/act", {"observation": {"observation": 0, "action_mask": [0, 0, 0]}}, status=422)
    file = onnxruntime.InferenceSession(service.http.get(f"{model}/versions/best/policy.onnx").content)
    feeds = {"observation.observation": np.zeros(2, np.int64), "observation.action_mask": np.eye(2, 3, dtype=np.int8)}
    assert file.run(["action"], feeds)[0].tolist() == [0, 1]


@pytest.mark.parametrize(("second", "place"), [(2, "method"), (3, "method"), (3, "info"), (2, "observation")])
def test_a_flat_mask_goes_one_dimension_after_another(service, second, place):
    model, mask = train(service, "FlatMask-v0", second=second, place=place), [1, 0] + [1] * second
    query = (
        {"observation": {"action_mask": mask}} if place == "observation" else {"observation": 0, "action_mask": mask}
    )
    reply = service.post(f"{model}/quantiles", query)
    assert [entry["action"] for entry in reply["distributions"]] == [[0, choice] for choice in range(second)]
    assert reply["action"] == [0, second - 1]
    (step,) = service.get(f"{model}/versions/best/episode")["items"]
    assert step["action_mask"] in (mask, [1, 1] + [1] * second)
    if (second, place) == (2, "method"):
        inputs = [
            {"name": "observation", "shape": [1], "datatype": "INT64", "data": [0]},
            {"name": "action_mask", "shape": [1, 4], "datatype": "BOOL", "data": mask},
        ]
        assert service.post(f"{model.replace('v1', 'v2')}/infer", {"inputs": inputs})["outputs"][0]["data"] == [0, 1]
        logged = {"observations": [0, 0], "actions": [[0, 1]], "rewards": [1], "action_masks": [mask, mask]}
        service.post(f"{model}/experience", {"episodes": [{"id": "a", "terminated": True} | logged]})
        assert service.get(f"{model}/experience/episodes/a")["action_masks"] == [mask, mask]


def test_a_mask_in_info_that_fits_both_layouts_is_over_the_combinations(service):
    reply = service.post(
        f"{train(service, 'CombinedMask-v0')}/quantiles", {"observation": 0, "action_mask": [1, 0, 1, 0]}
    )
    assert [entry["action"] for entry in reply["distributions"]] == [[0, 0], [1, 0]]
