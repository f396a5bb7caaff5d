import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import checks

from tests.support.service import QUICK, Service

checks.load_all_checks()
CHECKS = checks.CHECKS.get_by_names(
    ["not_a_server_error", "status_code_conformance", "content_type_conformance", "response_schema_conformance"]
)


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    """A service of its own, without a trainer, since generated requests start and delete things."""
    home = tmp_path_factory.mktemp("generated") / "home"
    with Service(home) as service:
        service.train(env="CartPole-v1", steps=100, hyperparameters=QUICK)
        service.call("PUT", "/v1/models/cartpole-v1/aliases/staging", {"version": 2})
    with Service(home, "--no-trainer") as service:
        # An event stream lasts as long as its job, and these jobs never end.
        yield schemathesis.openapi.from_url(f"{service.url}/openapi.json").exclude(path_regex="events")


def test_generated_requests_get_documented_replies(document):
    operations = [result.ok() for result in document.get_all_operations()]
    assert len(operations) > 30
    for operation in operations:

        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]))
        @settings(max_examples=12, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
        def send(case):
            case.call_and_validate(checks=CHECKS)

        send()
