import json
import subprocess

import numpy as np
import pytest

from tests.support.service import COMMAND, Service, eventually, run_command, variables

SPACES = {"observation_space": {"type": "box", "shape": [2]}, "action_space": {"type": "discrete", "n": 2}}


def lines(count, steps):
    rng = np.random.default_rng(0)
    for index in range(count):
        played = {"observations": rng.random((steps + 1, 2)).tolist(), "actions": [0] * steps, "rewards": [1] * steps}
        yield json.dumps({"id": f"é{index}", "terminated": True} | played, ensure_ascii=False)


def upload(service, model, file, code=0):
    service.post("/v1/models", {"name": model} | SPACES)
    return run_command("experience", "upload", model, file, "--json", url=service.url, code=code)


def test_a_byte_order_mark_crlf_blank_lines_and_decomposed_accents_change_nothing(service, tmp_path):
    clean, saved = tmp_path / "clean.jsonl", tmp_path / "saved.jsonl"
    clean.write_text("\n".join(lines(3, 2)) + "\n", encoding="utf-8")
    saved.write_bytes(("\r\n" + "\r\n \r\n".join(lines(3, 2))).replace("é", "e\u0301").encode("utf-8-sig"))
    assert json.loads(upload(service, "saved", saved).stdout) == {"stored": 3, "duplicates": 0}
    assert json.loads(upload(service, "saved", clean).stdout) == {"stored": 0, "duplicates": 3}
    clean.write_text("\n")
    assert "is empty" in upload(service, "saved", clean, code=1).stderr


def test_a_json_array_is_read_like_its_lines(service, tmp_path):
    file, episodes = tmp_path / "log.json", [json.loads(line) for line in lines(3, 2)]
    for indent, stored in ((None, 3), (2, 0)):
        file.write_text("\n" + json.dumps(episodes, indent=indent), encoding="utf-8-sig")
        assert json.loads(upload(service, "array", file).stdout) == {"stored": stored, "duplicates": 3 - stored}
    file.write_text(json.dumps([episodes[0], episodes[1] | {"actions": [0, 7]}]))
    assert "episode 2: actions[1]: expected" in upload(service, "array", file, code=1).stderr
    file.write_text("[\n{},\n{]")
    assert "line 3: expected episodes as JSON" in upload(service, "array", file, code=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"actions": [0, 0]', '"actions": [0, 7]', "line 4: actions[1]: expected an integer from 0 to 1, got 7"),
        ('"terminated": true, ', "", "line 4: terminated: required"),
        ('"rewards": [1, 1]', '"rewards": [1, NaN]', "line 4: expected one episode as JSON with finite numbers"),
    ],
)
def test_a_bad_episode_is_reported_by_line_and_field(service, tmp_path, old, new, words):
    first, second, third = lines(3, 2)
    (tmp_path / "log.jsonl").write_text("\n".join([first, "", second, third.replace(old, new)]), encoding="utf-8")
    assert words in upload(service, "bad-lines", tmp_path / "log.jsonl", code=1).stderr


def test_a_kill_during_an_upload_and_the_same_upload_leave_each_episode_once(tmp_path):
    file, path = tmp_path / "log.jsonl", "/v1/models/m/experience"
    file.write_text("\n".join(lines(600, 1000)), encoding="utf-8")
    with Service(tmp_path / "home", "--no-trainer") as service:
        service.post("/v1/models", {"name": "m"} | SPACES)
        with subprocess.Popen([COMMAND, "experience", "upload", "m", file], env=variables(url=service.url)) as sending:
            eventually(lambda: service.get(path)["episodes"], pause=0.005)
            service.kill()
            sending.kill()
        service.start()
        kept = service.get(path)["episodes"]
        assert 0 < kept < 600
        assert json.loads(upload(service, "m", file).stdout) == {"stored": 600 - kept, "duplicates": kept}
        assert service.get(path)["steps"] == 600_000
