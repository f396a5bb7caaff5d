import json
import subprocess

import numpy as np
import pytest

from policyserve import Client
from policyserve.errors import InvalidInput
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


def test_a_table_declares_its_model_and_is_stored_once_or_not_at_all(service, client, tmp_path):
    file, rows = tmp_path / "log.csv", ["day,level,mode,valve,chance,gain", "2027-01-13,1.5,eco,open,0.8,2"]
    roles = {"observation": ["level", "mode"], "action": "valve", "reward": "gain", "time": "day"}
    roles |= {"probability": "chance", "one_step": True}
    file.write_text("\n".join([*rows, "2027-01-14,2.5,full,shut,1.2,-1"]))
    with pytest.raises(InvalidInput, match="line 3, column 'chance': expected a probability"):
        client.upload_experience("table", file, **roles)
    service.get("/v1/models/table", status=404)

    file.write_text("\n".join([*rows, "2027-01-14,2.5,full,shut,0.2,-1"]))
    options = "--observation level,mode --action valve --reward gain --time day --probability chance --one-step"
    assert run_command("experience", "upload", "table", file, *options.split(), url=service.url).stdout == (
        "Declared the model table:\n"
        "  observation level: any number\n"
        "  observation mode: discrete, one of the labels 'eco', 'full'\n"
        "  action valve: discrete, one of the labels 'open', 'shut'\n"
        "Episodes stored: 2. Already there: 0.\n"
    )
    assert client.upload_experience("table", file, **roles).model_dump() == {"stored": 0, "duplicates": 2}
    (later,) = service.get("/v1/models/table/experience/episodes", **{"from": "2027-01-14"})["items"]
    episode = service.get(f"/v1/models/table/experience/episodes/{later['id']}")
    assert episode["observations"][0] == {"level": 2.5, "mode": 1}
    assert (episode["actions"], episode["rewards"], episode["probabilities"]) == ([1], [-1], [0.2])
    with pytest.raises(InvalidInput, match="give --observation and --action and --reward"):
        client.upload_experience("table", file)


def test_a_table_goes_in_smaller_posts_where_the_limit_is_lower(service, tmp_path):
    file, notes = tmp_path / "log.csv", []
    file.write_text("run,x,a,r\n" + "".join(f"{at // 3},{at},{at % 2},{at}\n" for at in range(301)))
    with Service(service.home, "--no-trainer", max_body_bytes=2000) as strict, Client(strict.url) as client:
        roles = {"observation": "x", "action": "a", "reward": "r", "episode": "run"}
        assert client.upload_experience("small-posts", file, **roles, on_note=notes.append).stored == 100
    assert notes[-1].endswith("gives only a final observation: 1. The first is at line 302.")
    episodes = service.get("/v1/models/small-posts/experience/episodes")["items"]
    assert [episode["total_reward"] for episode in episodes] == [6 * run + 1 for run in range(100)]
