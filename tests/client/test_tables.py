"""Reading tables, with no service."""

import gzip
import re

import duckdb
import numpy as np
import orjson
import pytest

from policyserve.client.tables.columns import Columns
from policyserve.client.tables.log import Log
from policyserve.client.tables.reading import read_table
from policyserve.client.transport import to_json
from policyserve.errors import InvalidInput
from policyserve.schema.labels import Spaces
from policyserve.schema.spaces import Box, Dict, Discrete, MultiDiscrete

CLEAN = """run,day,level,mode,valve,gain,done
a,2027-01-13,1.5,éco,open,0.25,false
a,2027-01-14,2.5,full,shut,-1,false
a,2027-01-15,3.5,full,,,false
b,2027-01-16,4.5,éco,shut,2,false
b,2027-01-17,5.5,éco,open,3,true
"""
ROLES = {"observation": ("level", "mode"), "action": ("valve",), "reward": "gain"}
EPISODES = ROLES | {"episode": "run", "time": "day", "terminated": "done"}
STEPS = {"observation": ("x",), "action": ("a",), "reward": "r", "one_step": True}


def read(source, spaces=None, **roles):
    columns = Columns(**roles).checked()
    with read_table(source, columns.names) as table:
        log = Log(table, columns, spaces)
        return log.spaces, [orjson.loads(to_json(post)) for post in log.posts()]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def ids(file, **roles):
    return [name for post in read(file, **roles)[1] for name in post["ids"]]


def test_rows_become_episodes_and_columns_become_spaces(saved):
    spaces, (post,) = read(saved(CLEAN), **EPISODES)
    assert spaces.observations == Dict(spaces={"level": Box(shape=[]), "mode": Discrete(n=2, labels=["full", "éco"])})
    assert spaces.actions == Discrete(n=2, labels=["open", "shut"])
    assert post == {
        # The trainer splits a log by its ids, so they must not change from one release to the next.
        "ids": ["a-5141cfe465dd1b26-0", "b-7613c975eebd3c9f-0"],
        "steps": [2, 2],
        "terminated": [False, True],
        "ended_at": ["2027-01-15T00:00:00.000Z", "2027-01-17T00:00:00.000Z"],
        "observations": {"observation.level": [1.5, 2.5, 3.5, 4.5, 5.5, 5.5], "observation.mode": [1, 0, 0, 1, 1, 1]},
        "actions": [0, 1, 1, 0],
        "rewards": [0.25, -1, 2, 3],
        "probabilities": None,
    }


HEADER, *LINES = CLEAN.splitlines(keepends=True)
SAVED_AGAIN = {
    "windows.csv": CLEAN.replace("\n", "\r\n").replace("false", "FALSE").replace("é", "e\u0301").encode("utf-8-sig"),
    "german.csv": re.sub(r"2027-01-(..)", r"\1.01.2027", CLEAN.replace(",", ";").replace(".", ",")),
    "titled.csv": '"Boiler\nlog"\n5" pipe\n,,,,,,\n\n'
    + CLEAN.replace(",", " , ").replace("level", "Level")
    + ",,,,,,\n",
    "tabs.tsv.gz": gzip.compress(CLEAN.replace(",", "\t").encode()),
    "shuffled [1]*.csv": HEADER + "".join(LINES[::-1]),
}


@pytest.mark.parametrize("name", SAVED_AGAIN)
def test_a_file_that_was_saved_in_another_way_gives_the_same_episodes(saved, name):
    assert read(saved(SAVED_AGAIN[name], name), **EPISODES) == read(saved(CLEAN), **EPISODES)


def test_parquet_gives_the_same_episodes(saved, tmp_path):
    duckdb.read_csv(saved(CLEAN)).write_parquet(str(tmp_path / "log.parquet"))
    assert read(tmp_path / "log.parquet", **EPISODES) == read(saved(CLEAN), **EPISODES)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frame_gives_the_same_episodes(saved, library):
    frame = pytest.importorskip(library).read_csv(saved(CLEAN))
    assert read(frame, **EPISODES) == read(saved(CLEAN), **EPISODES)
    with pytest.raises(InvalidInput, match="row 3, column 'gain': expected a plain number"):
        read(frame, **STEPS | ROLES | {"action": ("run",)})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("4.5", "n/a", "line 5, column 'level': expected a plain number such as 1234.5, got 'n/a'"),
        ("\nb,2027-01-16,4.5", "\n\n\nb,2027-01-16,$4.5", "line 7, column 'level'"),
        ("4.5", '"4,500"', "line 5, column 'level'"),
        (",-1", ",", "line 3, column 'gain': expected a plain number such as 1234.5, got nothing"),
        (",-1", ",inf", "line 3, column 'gain'"),
        ("full,shut", ",shut", "line 3, column 'mode'"),
        ("true", "over", "line 6, column 'done': expected true, false, 1 or 0"),
        ("2027-01-14", "Tuesday", "line 3, column 'day': expected a time"),
        ("b,2027-01-16", ",2027-01-16", "line 5, column 'run'"),
        ("level", "height", "no column 'level': its header is 'run', 'day', 'height'"),
        ("valve", "level", "2 columns called 'level'"),
        ("4.5", '"4.5', "line 5: a double quote is not closed"),
        ("4.5", "4,5", "line 5: expected 7 cells, as the header has, got 8"),
    ],
)
def test_a_bad_cell_is_named_by_line_and_column(saved, old, new, words):
    with pytest.raises(InvalidInput) as refusal:
        read(saved(CLEAN.replace(old, new)), **EPISODES)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("t,x,a,r\n01/02/2027,1,1,1\n01/03/2027,1,1,1\n", "line 2, column 't': .* day and month"),
        ("t,x,a,r\n3,1,1,1\n1,2,1,1\n1,3,1,1\n", "line 4, column 't': line 3 has the same time"),
        ("t,x,a,r\n1,1,1,1\n", "give --one-step"),
        ("t;x;a;r\n1;900;1;1\n2;1.500;1;1\n", "line 3, column 'x': .* such as 1234,5, got '1.500'"),
        ("t,x,a,r\n", "no rows"),
        ("", "is empty"),
        ("t,x,a,r\n1,é,1,1\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(saved, content, words):
    with pytest.raises(InvalidInput, match=words):
        read(saved(content), **STEPS | {"one_step": False, "one_episode": True, "time": "t"})


@pytest.mark.parametrize(
    ("taken", "roles", "space"),
    [
        (["1,0", "4,0"], {}, Discrete(n=4, start=1)),
        (["999,0", "1499.0,0", "99,0"], {}, Discrete(n=3, labels=["99", "999", "1499"])),
        (["TRUE,0"], {}, Discrete(n=2, labels=["false", "true"])),
        (["-1.987,0", "1.993,0"], {}, Box(low=-2, high=2)),
        (["3,0", "257,0"], {"continuous": True}, Box(low=0, high=260)),
        (["1,0", "3,1"], {"action": ("a", "b")}, MultiDiscrete(nvec=[3, 2], start=[1, 0], labels=["a", "b"])),
        (["1,0", "3,0.5"], {"action": ("a", "b")}, Box(low=[1, 0], high=[3, 0.5], labels=["a", "b"])),
    ],
)
def test_the_action_space_follows_the_actions(saved, taken, roles, space):
    spaces, _ = read(saved("x,r,a,b\n" + "".join(f"True,1,{row}\n" for row in taken)), **STEPS | roles)
    assert spaces == (Dict(spaces={"x": Box(low=0, high=1, dtype="bool")}), space)


def test_too_many_whole_actions_point_to_continuous(saved):
    with pytest.raises(InvalidInput, match=r"1,025 different actions.*--continuous"):
        read(saved("x,a,r\n" + "".join(f"0,{action},0\n" for action in range(1025))), **STEPS)


def test_a_later_file_has_to_fit_the_model(saved):
    spaces = Spaces(Box(shape=[2]), Discrete(n=2, labels=["off", "on"]))
    roles = STEPS | {"observation": ("y", "x")}
    _, (post,) = read(saved("x,y,a,r\n1,2,on,0\n3,4,0,0\n"), spaces, **roles)
    assert (post["observations"], post["actions"]) == ({"observation": [[2, 1], [2, 1], [4, 3], [4, 3]]}, [1, 0])
    with pytest.raises(InvalidInput, match=r"line 2, column 'a': expected one of 'off', 'on' .*, got 'auto'"):
        read(saved("x,y,a,r\n1,2,auto,0\n"), spaces, **roles)
    with pytest.raises(InvalidInput, match="observation takes 2 of the table's columns, but --observation gives 1"):
        read(saved("x,y,a,r\n1,2,on,0\n"), spaces, **STEPS)


def test_quotes_in_names_and_cells_are_only_text(saved):
    file = saved('"it\'s ""x""; --",a,r\n"o\'clock\'); --",1,1\n')
    spaces, _ = read(file, **STEPS | {"observation": ('it\'s "x"; --',)})
    assert spaces.observations.spaces == {'it\'s "x"; --': Discrete(n=1, labels=["o'clock'); --"])}


def test_equal_rows_are_all_kept_and_known_again_but_not_in_next_weeks_file(saved):
    rows = ["2027-01-01,1,0,1\n", "2027-01-01,1,1,0\n", "2027-01-01,1,0,1\n"]
    first, shuffled = saved("t,x,a,r\n" + "".join(rows)), saved("t,x,a,r\n" + "".join(sorted(rows)), "shuffled.csv")
    later = saved("t,x,a,r\n" + "".join([*rows, "2027-01-08,1,0,1\n"]), "later.csv")
    dated = ids(first, **STEPS, time="t")
    assert len(set(dated)) == 3
    assert ids(shuffled, **STEPS, time="t") == dated == ids(later, **STEPS, time="t")[:3]
    assert len({*ids(first, **STEPS), *ids(later, **STEPS)}) == 7


def test_a_long_episode_goes_in_pieces_that_lose_no_step(saved):
    count, roles = 30_000, STEPS | {"one_step": False, "one_episode": True, "time": "x"}
    rows = (f"{at},{at % 2},{at}\n" for at in np.random.default_rng(0).permutation(count))
    _, posts = read(saved("x,a,r\n" + "".join(rows)), **roles)
    assert [post["steps"] for post in posts] == [[13_332], [13_332], [3335]]
    assert [reward for post in posts for reward in post["rewards"]] == list(range(count - 1))
    assert all(post["observations"]["observation.x"] == [*post["rewards"], post["rewards"][-1] + 1] for post in posts)


def test_a_flag_ends_an_episode_in_its_last_step_or_in_its_final_observation(saved):
    file = saved("x,a,r,end\n1,0,1,1\n1,0,1,1\n2,1,2,\n3,,,1\n4,0,4,0\n")
    _, (post,) = read(file, **STEPS | {"one_step": False, "one_episode": True, "terminated": "end"})
    assert (post["steps"], post["terminated"], len(set(post["ids"]))) == ([1, 1, 1], [True] * 3, 3)
    assert post["observations"]["observation.x"] == [1, 1, 1, 1, 2, 3]


def test_what_may_not_be_meant_is_noted(saved):
    columns = Columns(**EPISODES | {"time": "level"})
    with read_table(saved(CLEAN.replace("a,2027-01-13", "A,2027-01-13")), columns.names) as table:
        assert list(Log(table, columns, None).notes()) == [
            "The column 'run' holds both 'A' and 'a', which count as different.",
            "The numbers in 'level' are no dates, so they only put the rows in order.",
            "Episodes left out, because their one row gives only a final observation: 1. The first is at line 2.",
        ]
