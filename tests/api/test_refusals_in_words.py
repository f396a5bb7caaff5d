import json
import re

import pytest

from policyserve.schema.refusals import PATTERNS_IN_WORDS

NAME_RULE = "expected up to 100 letters, digits, dots, dashes and underscores, the first a letter or a digit, got 'a b'"


@pytest.mark.parametrize(
    ("method", "path", "body", "detail"),
    [
        ("GET", "/v1/models/a b", None, f"name: {NAME_RULE}"),
        ("GET", "/v1/models/m/aliases/a b", None, f"alias: {NAME_RULE}"),
        ("GET", "/v1/jobs?model=a b", None, f"model: {NAME_RULE}"),
        ("POST", "/v1/jobs", {"env": "CartPole-v1", "model": "a b"}, f"model: {NAME_RULE}"),
        ("POST", "/v1/models/a b/act", {}, f"model: {NAME_RULE}"),
        ("GET", "/v1/models/m/experience/episodes/a%09b", None, "id: expected 1 to 200 characters, with no line break"),
    ],
)
def test_a_bad_name_or_id_gets_the_rule_in_words(service, method, path, body, detail):
    assert service.call(method, path, body, status=422)["detail"].startswith(detail)


def test_every_pattern_of_the_api_has_words(service):
    patterns = re.findall(r'"pattern":(".*?")', service.http.get("/openapi.json").text)
    assert set(map(json.loads, patterns)) == PATTERNS_IN_WORDS.keys()
