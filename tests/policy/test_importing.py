import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from policyserve.client.local import LocalPolicy
from policyserve.errors import InvalidInput, TooLarge
from policyserve.policy.file import PolicyMetadata
from policyserve.policy.importing import MAX_FILE_BYTES, import_policy
from policyserve.policy.importing.adapter import adapt
from policyserve.policy.importing.screening import screened
from policyserve.schema.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

THREE, CHOICE, AMOUNTS = Box(shape=[3]), Discrete(n=3), Box(low=[0, -1, 10], high=[5, 1, 20])
ARG_MAX = "(float[N, 3] x) => (int64[N] y) { y = ArgMax<axis=1, keepdims=0>(x) }"
IDENTITY = "(float[N, 3] x) => (float[N, 3] y) { y = Identity(x) }"


def model_of(graph, functions="", opset=18):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> policy {graph} {functions}')


def imported(model, observations=THREE, actions=CHOICE, observes_mask=False):
    """Without the side process, which takes half a second to start."""
    model = model_of(model) if isinstance(model, str) else model
    plain = {"gamma": 1.0, "quantiles": 0, "requires_mask": False, "settled": False, "imported": True}
    metadata = PolicyMetadata(
        observation_space=observations, action_space=actions, observes_mask=observes_mask, **plain
    )
    return LocalPolicy(adapt(screened(model.SerializeToString()), metadata)[0])


def test_the_result_is_a_policy_file_with_our_names_and_only_an_action():
    file, metadata = import_policy(model_of(ARG_MAX).SerializeToString(), THREE, CHOICE)
    graph = onnx.load_from_string(file).graph
    onnx.checker.check_model(file, full_check=True)
    assert [value.name for value in (*graph.input, *graph.output)] == ["observation", "action_mask", "action"]
    assert (metadata.imported, metadata.quantiles, metadata.requires_mask) == (True, 0, False)
    assert LocalPolicy(file).act(np.eye(3)).tolist() == [0, 1, 2]


def test_a_mask_is_kept_to_by_the_nearest_action_or_the_best_score():
    observation, mask = [0.5, 0.1, 0.9], [True, True, False]
    assert imported(ARG_MAX).act(observation, action_mask=mask) == 1
    assert imported(IDENTITY).act(observation, action_mask=mask) == 0
    logarithms = imported("(float[N, 3] x) => (float[N, 3] y) { y = Log(x) }", Box(low=1, high=2, shape=[3]))
    assert logarithms.act([[-1, 5, -1], [5, 5, 0]], action_mask=[[0, 0, 1]] * 2).tolist() == [2, 2]


def test_a_file_that_takes_a_mask_is_given_it_and_then_needs_one():
    policy = imported(
        """(float[N, 3] x, float[N, 3] action_mask) => (int64[N] action, float[N, 3] kept)
        { kept = Mul(x, action_mask) action = ArgMax<axis=1, keepdims=0>(kept) }"""
    )
    assert policy.act([0.5, 0.1, 0.9], action_mask=[1, 1, 0]) == 0
    with pytest.raises(InvalidInput, match="send 3 booleans"):
        policy.act([0.5, 0.1, 0.9])


def test_a_mask_in_the_observation_is_kept_to():
    space = Dict(spaces={"x": THREE, "action_mask": MultiBinary(n=3)})
    assert imported(IDENTITY, space, observes_mask=True).act({"x": [1, 2, 3], "action_mask": [1, 1, 0]}) == 1


def test_parts_of_a_dict_are_matched_by_key_and_given_in_the_files_types():
    policy = imported(
        "(double[1, 1] stock, int32[1, 1] day) => (double[1, 2] y) { d = Cast<to=11>(day) s = Floor(stock) "
        "y = Concat<axis=1>(d, s) }",
        Dict(spaces={"day": Discrete(n=7, start=1), "stock": Box(low=0, high=3, shape=[]), "unused": THREE}),
        MultiDiscrete(nvec=[7, 4], start=[1, 0]),
    )
    observations = [{"day": day, "stock": stock, "unused": [0, 0, 0]} for day, stock in ((7, 2.5), (1, 99))]
    assert policy.act(observations).tolist() == [[7, 2], [1, 3]]


def test_continuous_actions_stay_in_the_space():
    root = imported("(float[N, 3] x) => (float[N, 3] y) { y = Sqrt(x) }", Box(low=0, shape=[3]), AMOUNTS)
    assert root.act([[4, 0.25, 144], [99, 99, 1]]).tolist() == [[2, 0.5, 12], [5, 1, 10]]
    assert np.isnan(root.act([-1, -1, -1])).all(), "no action is made up where the file has none"
    whole = imported(IDENTITY, actions=Box(low=0, high=9, shape=[3], dtype="int32")).act([-4, 2.6, 11])
    assert (whole.dtype, whole.tolist()) == (np.int32, [0, 3, 9])


def test_old_opsets_and_functions_are_taken():
    function = '<domain: "own", opset_import: ["": 18]> Best(a) => (b) { b = ArgMax<axis=1, keepdims=0>(a) }'
    calling = model_of("(float[N, 3] x) => (int64[N] y) { y = own.Best(x) }", function)
    for model in (calling, model_of(ARG_MAX, opset=9)):
        assert imported(model).act([0, 1, 0]) == 1


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Nested-v0"])
def test_our_own_downloads_can_be_imported(client, trained, tmp_path, env_id):
    own = client.download(trained(env_id), tmp_path / "own.onnx")
    again = imported(onnx.load(tmp_path / "own.onnx"), own.observation_space, own.action_space)
    observations = [client.model(trained(env_id)).example_observation] * 2
    np.testing.assert_array_equal(again.act(observations), own.act(observations))


def body(nodes, output="float[N, 3]", given="float[N, 3] x"):
    return f"({given}) => ({output} y) {{ {nodes} }}"


def branch(node):
    return f"branch () => (float[N, 3] z) {{ z = {node} }}"


REFUSED = {
    r"\['RandomNormalLike'\]: export the policy's deterministic": body("y = RandomNormalLike(x)"),
    r"not allowed, \['own.Call'\]": body("y = own.Call(x)"),
    r"not allowed, \['If', 'NonZero'\]": body(
        "c = Constant<value=bool {1}>() "
        f"y = If<then_branch={branch('NonZero(x)')}, else_branch={branch('Abs(x)')}>(c)"
    ),
    "ConstantOfShape gives depends on the observation's values": body(
        "a = Constant<value_ints=[0]>() m = ReduceMax<keepdims=0>(x, a) s = Cast<to=7>(m) y = ConstantOfShape(s)"
    ),
    r"has the shape \['any', 4\], but this model needs \['batch', 3\]": body("y = Abs(x)", given="float[N, 4] x"),
    "is int64, which cannot hold this model's float32": body("y = Cast<to=1>(x)", given="int64[N, 3] x"),
    r"has the inputs \['x', 'state'\]": body("y = Add(x, state)", given="float[N, 3] x, float[N, 3] state"),
    "name the one that holds the action": body("y = Abs(x) v = Neg(x)", output="float[N, 3] v, float[N, 3]"),
    r"gives the shape \['batch', 6\]": body("y = Concat<axis=1>(x, x)", output="float[N, 6]"),
    "action: expected an integer from 0 to 2, got [345]": body(
        "w = Concat<axis=1>(x, x) y = ArgMax<axis=1, keepdims=0, select_last_index=1>(w)", output="int64[N]"
    ),
    "gives NaN": body("y = Log(x)"),
    "depends on the others in its batch": body("y = Softmax<axis=0>(x)"),
    "fails on a batch": body("s = Constant<value_ints=[1, 3]>() y = Reshape(x, s)"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_file_is_refused_with_the_cause(words):
    with pytest.raises(InvalidInput, match=words):
        imported(REFUSED[words])


def test_nothing_hides_in_a_function_or_an_attribute():
    function = '<domain: "own", opset_import: ["": 18]> Noise(a) => (b) { b = RandomUniformLike(a) }'
    with pytest.raises(InvalidInput, match="RandomUniformLike"):
        imported(model_of(body("y = own.Noise(x)"), function))
    model = model_of(body("w = Constant<value=float[3] {1, 2, 3}>() y = Mul(x, w)"))
    tensor = model.graph.node[0].attribute[0].t
    tensor.CopyFrom(numpy_helper.from_array(np.ones(3, np.float32), "weights"))
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    with pytest.raises(InvalidInput, match="'weights' is external data"):
        imported(model)


def filled(side, nodes):
    return model_of(
        body(
            f"s = Constant<value_ints=[{side}, {side}]>() m = ConstantOfShape(s) {nodes} t = ReduceSum(p) y = Add(x, t)"
        )
    ).SerializeToString()


def test_the_side_process_refuses_junk_and_what_is_past_its_limits():
    for file, words in (
        (b"not a model", "not an ONNX model"),
        (filled(30_000, "p = Abs(m)"), "more than the limit of 1,024 MiB of memory"),
        (filled(2000, "p = MatMul(m, m)"), "for one observation, and the limit is 50 ms"),
    ):
        with pytest.raises(InvalidInput, match=words):
            import_policy(file, THREE, CHOICE)
    with pytest.raises(InvalidInput, match="took more than 1 s"):
        import_policy(filled(9000, "p = MatMul(m, m)"), THREE, CHOICE, seconds=1)
    with pytest.raises(TooLarge, match="the limit for an imported policy"):
        import_policy(bytes(MAX_FILE_BYTES + 1), THREE, CHOICE)
