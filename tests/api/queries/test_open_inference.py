import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

OBSERVATIONS = np.random.default_rng(0).normal(0, 0.3, (900, 4)).astype(np.float32)


@pytest.fixture
def client(api):
    with triton.InferenceServerClient(f"127.0.0.1:{api.port}") as client:
        yield client


def tensor(name, array, **options):
    return triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, **options)


def test_health_and_metadata(client, api, trained):
    model = trained("CartPole-v1")
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(model, "1")
    assert not client.is_model_ready("nobody")
    assert client.get_server_metadata()["name"] == "policyserve"
    metadata = client.get_model_metadata(model)
    assert metadata["inputs"] == [{"name": "observation", "datatype": "FP32", "shape": [-1, 4]}]
    assert [output["shape"] for output in metadata["outputs"]] == [[-1], [-1, 2, 10], [-1]]
    numbers = sorted(version["version"] for version in api.versions(model))
    assert metadata["versions"] == client.get_model_metadata(model, "1")["versions"] == list(map(str, numbers))
    assert len(numbers) > 1


@pytest.mark.parametrize("way", ["defaults", "json", "gzip", "deflate"])
def test_inference_gives_the_answers_of_v1(client, api, trained, way):
    model, options = trained("CartPole-v1"), {}
    if way == "json":
        options["outputs"] = [triton.InferRequestedOutput(name, binary_data=False) for name in ("action", "quantiles")]
    elif way != "defaults":
        options["request_compression_algorithm"] = way
    result = client.infer(
        model, [tensor("observation", OBSERVATIONS, binary_data=way != "json")], request_id="7", **options
    )
    expected = api.post(f"/v1/models/{model}/quantiles", {"observations": OBSERVATIONS.tolist()})
    assert result.as_numpy("action").tolist() == [item["action"] for item in expected["results"]]
    quantiles = [[entry["quantiles"] for entry in item["distributions"]] for item in expected["results"]]
    assert np.array_equal(result.as_numpy("quantiles"), np.float32(quantiles))
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", str(expected["version"]))


def test_an_input_for_each_leaf_and_a_mask(client, api, trained):
    model, observation = trained("Inventory-v0"), {"forecast": 30.0, "on_hand": 10.0, "weeks_left": 8.0}
    mask = np.arange(9)[None] % 3 == 1
    inputs = [tensor(f"observation.{name}", np.float32([value])) for name, value in observation.items()]
    expected = api.post(f"/v1/models/{model}/act", {"observation": observation, "action_mask": mask[0].tolist()})
    assert client.infer(model, [*inputs, tensor("action_mask", mask)]).as_numpy("action").tolist() == [
        expected["action"]
    ]
    assert client.get_model_metadata(model)["inputs"][-1]["name"] == "action_mask"
    with pytest.raises(InferenceServerException, match="trained with masks"):
        client.infer(model, inputs)


@pytest.mark.parametrize(
    ("name", "array", "words"),
    [
        ("observation", np.zeros((1, 3), np.float32), r"expected the shape \[-1, 4\]"),
        ("observation", np.float32([[0, np.nan, 0, 0]]), r"observation\[0\]\[1\]"),
        ("observation", np.zeros((10_001, 4), np.float32), "at most 10,000"),
        ("state", np.zeros((1, 4), np.float32), "got 'state'"),
    ],
)
def test_errors_take_the_protocols_form(client, trained, name, array, words):
    with pytest.raises(InferenceServerException, match=words):
        client.infer(trained("CartPole-v1"), [tensor(name, array)])
