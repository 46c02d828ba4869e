import json
import math

import pytest
from typer.testing import CliRunner

from twinllm.autotune import PatternSearch
from twinllm.autotune.effort import Effort, Strategy
from twinllm.autotune.recorded import read_recorded_space
from twinllm.autotune.replay import replay_once
from twinllm.cli import app

CLEAN = "block_size,use_method,time_ms\n16,0,1.5\n16,1,\n128,0,0.25\n"


def read(tmp_path, text, **options):
    path = tmp_path / "space.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_recorded_space(path, **options)


def grid(time, size=20):
    return "a,b,time_ms\n" + "".join(
        f"{a},{b},{time(a, b)}\n" for a in range(size) for b in range(size)
    )


def run(*arguments):
    return CliRunner().invoke(app, ["tune", "--replay", *map(str, arguments)])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "[red]$bowl^$.csv").write_text(grid(lambda a, b: 1 + (a - 6) ** 2 + (b - 9) ** 2))
    (tmp_path / "flat.CSV").write_text(grid(lambda a, b: 2))
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("1,\n", "1,N/A\n").replace("128", "128.0"),
        "Results; run 3, Monday\n\n" + CLEAN + "# done\n",
        CLEAN + CLEAN,
        CLEAN.replace("ms\n", "ms,Notes\n").replace("1.5", "1.5,checked"),
        ',Time (ms),Use method,Block size\n0,"1.5",0,16\n1,,1,16\n2,2.5E-1,0,128\n',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    recorded = read(tmp_path, text)
    assert recorded.times == {(16, 0): 1.5, (16, 1): math.inf, (128, 0): 0.25}
    assert recorded.space.parameters == {"block_size": (16, 128), "use_method": (0, 1)}
    assert (recorded.space.blocks, recorded.space.choices) == (("block_size",), ("use_method",))
    assert {"block_size": 128, "use_method": 1} not in recorded.space


def test_text_is_a_choice_and_given_names_replace_the_guess(tmp_path):
    space = read(tmp_path, "M,tile_size,order,time_ms\n1,2,row,3\n", blocks=["M"], choices=[]).space
    assert (space.blocks, space.choices) == (("m",), ("order",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("a,seconds\n1,2\n", "no header row .* time_ms"),
        ("a,time_ms\n1,\n", "no row with both"),
        ("a,A,time_ms\n1,2,3\n", "two columns named a"),
        ("a,time_ms\n1,2\n1,3\n", "line 3 repeats"),
        ("a,time_ms\n1,2\n,3\n", "line 3 has no value for a"),
        ("a,time_ms\n1,2,5\n", "line 2 has a value in a column"),
        ("a,time_ms\n1,fast\n", "line 2: time_ms is 'fast'"),
        ("a,time_ms\n1,-2\n", "line 2: time_ms is '-2'"),
        ("a;time_ms\n1;1,234\n", "line 2: time_ms is '1,234'"),
        ("a;time_ms\n512;1\n1,024;2\n", "line 3: a is '1,024'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"space.csv: .*{message}"):
        read(tmp_path, text)


def test_a_search_that_ends_short_is_restarted_for_the_count_to_5_percent(tmp_path):
    recorded = read(tmp_path, grid(lambda a, b: 1 if (a, b) == (3, 4) else 2, size=30))
    runs = [replay_once(recorded, Strategy.PATTERN, Effort.NORMAL, seed) for seed in range(8)]
    assert runs[0].result == PatternSearch(seed=0).run(recorded.space, recorded.measure)
    short = [run for run in runs if run.found_over_best == 2]
    assert short
    assert all(run.result.evaluations < run.evaluations_to_5_percent <= 900 for run in short)


def test_json_pools_the_runs_and_leaves_a_flat_space_out_of_the_count(folder):
    report = json.loads(run(folder, "--search", "both", "--seeds", 3, "--seed", 5, "--json").stdout)
    for search, pooled in report["pooled"].items():
        bowl, flat = (space for space in report["spaces"] if space["search"] == search)
        assert (bowl["flat"], flat["flat"]) == (False, True)
        assert [one["seed"] for one in bowl["runs"]] == [5, 6, 7]
        assert [one["best_config"] for one in bowl["runs"]] == [{"a": 6, "b": 9}] * 3
        counts = [one["evaluations"] for one in bowl["runs"] + flat["runs"]]
        assert pooled["evaluations"] == pytest.approx(sum(counts) / 6)
        median = sorted(one["evaluations_to_5_percent"] for one in bowl["runs"])[1]
        assert pooled["evaluations_to_5_percent"] == pytest.approx(median)
        assert pooled["found_over_best"] == pooled["share_within_5_percent"] == 1
    assert list(report["pooled"]) == ["guided", "pattern"]


def test_the_table_and_the_plot_show_names_as_they_are(folder):
    result = run(*folder.iterdir(), "--search", "pattern", "--plot", folder / "progress.svg")
    assert "[red]$bowl^$, pattern: 1 ms with a=6 b=9" in result.stdout
    assert result.stdout.count("[red]$bowl^$") == 2
    assert "pooled" in result.stdout
    assert "[red]$bowl^$" in (folder / "progress.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["--blocks", "a,c"], "no file has the parameter 'c'"),
        (["--plot", "progress.txt"], "must end in one of"),
    ],
)
def test_a_bad_argument_is_one_line_and_no_output(folder, arguments, message):
    result = run(folder, *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
