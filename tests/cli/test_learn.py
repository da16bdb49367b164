import json

import pytest

from kdstore.cli.output import formats
from tests.cli.helpers import objects, refusal, rows, run


def test_predictions_in_json(six):
    assert objects("classify", six, "--point", "2,4.5", "-k", 3) == [{"query": 0, "label": "a"}]
    assert objects("regress", six, "--point", "2,4.5", "-k", 2) == [{"query": 0, "value": 15}]


def test_a_vote_of_nobody_is_null(six):
    assert objects("classify", six, "--point", "0,0", "-r", 1) == [{"query": 0, "label": None}]
    assert objects("regress", six, "--point", "0,0", "-r", 1) == [{"query": 0, "value": None}]


def test_proba_gives_each_share(six):
    vote = ["classify", six, "--point", "2,4.5", "-k", 4, "--proba"]
    assert objects(*vote)[0]["proba"] == {"a": 0.5, "null": 0.25, ">50K": 0.25}
    (row,) = rows(*vote)
    assert (row["p(a)"], row["p(b)"]) == ("0.5", "0.0")


def test_tune_saves_the_winner_only_when_asked(cloud):
    tune = ["tune", cloud, "-k", "2-4,9", "-p", "inf", "--format", "json"]
    tuning = json.loads(run(*tune).stdout)
    assert [row["k"] for row in tuning["scores"]] == [2, 3, 4, 9]
    assert tuning["best"]["p"] == "inf"
    assert objects("info", cloud)[0]["saved"] == {}
    run(*tune, "--save")
    assert objects("info", cloud)[0]["saved"] == tuning["best"]


def test_tune_marks_one_best_row_and_warns_of_copies(six):
    run("insert", six, "--point", "2,3", "--label", "a")
    assert [row["best"] for row in rows("tune", six, "-k", "1-3")].count("true") == 1
    assert "--group point" in run("tune", six, "-k", 1).stderr


def test_evaluate_scores_labels_across_chunks(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_MOST_ROWS", 3)
    test = tmp_path / "test.csv"
    test.write_text("x,y,label\n0.1,0.5,west\n0.2,0.5,west\n0.9,0.5,east\n0.9,0.1,west\n")
    (scores,) = objects("evaluate", cloud, test)
    assert (scores["accuracy"], scores["classes"]) == (0.75, ["east", "west"])
    assert (scores["precision"], scores["confusion"]) == ([0.5, 1], [[1, 0], [1, 2]])
    assert "confusion,west,east,1\n" in run("evaluate", cloud, test).stdout
    assert (
        "west                 1     2\n" in run("evaluate", cloud, test, "--format", "table").stdout
    )


def test_evaluate_scores_values_when_the_file_has_only_those(six):
    (scores,) = objects("evaluate", six, "-", "-k", 1, stdin="x,y,value\n2,3,13\n5,4,16\n")
    assert (scores["mae"], scores["rmse"]) == (3.5, pytest.approx(12.5**0.5))


@pytest.mark.parametrize(
    ("text", "said"),
    [("x,y\n1,2\n", "--label"), ("x,y,label\n", "no rows"), ("x,y,label\n1,2,a\n1,2,\n", "line 3")],
)
def test_evaluate_refuses_a_file_without_the_truth(six, tmp_path, text, said):
    (tmp_path / "test.csv").write_text(text)
    assert said in refusal("evaluate", six, tmp_path / "test.csv")


def test_suspects_finds_a_wrong_label(cloud):
    run("insert", cloud, "--point", "0.05,0.5", "--id", 999, "--label", "east")
    found = objects("suspects", cloud)
    assert {"id": 999, "label": "east", "suggested": "west", "share": 1} in found
    assert objects("suspects", cloud, "--limit", 1) == found[:1]


def test_rescale_changes_distances(six):
    run("rescale", six, "2,1")
    assert objects("nearest", six, "--point", "0,3")[0]["distance"] == 1


@pytest.mark.parametrize(
    "text, label",
    [("none", "a"), ("balanced", "a"), ("null=3, a=1", "null"), ('{">50K": 9}', ">50K")],
)
def test_class_weights_are_typed_as_a_word_or_by_label(six, text, label):
    vote = ["classify", six, "--point", "2,4.5", "-k", 4, "--class-weight"]
    assert objects(*vote, text)[0]["label"] == label
    assert "cat=2,dog=1" in refusal(*vote, "a:2")


def test_tune_tries_class_weights_and_says_when_it_has_found_nothing(six):
    tune = ["tune", six, "-k", 3, "--class-weight", "none,balanced", "--class-weight", "a=2,b=1"]
    assert [row["class_weight"] for row in rows(*tune)] == ["", "balanced", "a=2,b=1"]
    said = run(*tune, "--scoring", "f1_macro", "--save").stderr
    assert said.count("no better than the baseline") == 1
    assert "--scoring f1_macro" in run("info", six, "--format", "table").stdout


def test_evaluate_gives_the_baseline(cloud):
    test = "x,y,label\n0.1,0.5,west\n0.2,0.5,west\n0.9,0.5,east\n9,9,west\n"
    (scores,) = objects("evaluate", cloud, "-", "--reject", 0.99, stdin=test)
    assert (scores["baseline"], scores["unanswered"]) == (0.75, 1)
    assert scores["balanced_accuracy"] == pytest.approx(5 / 6)


def test_a_far_query_is_novel_and_can_be_rejected(cloud):
    assert objects("novelty", cloud, "--point", "9,9") == [{"query": 0, "novelty": 1}]
    assert objects("classify", cloud, "--point", "9,9", "--reject", 0.99)[0]["label"] is None
    assert objects("regress", cloud, "--point", "9,9", "--reject", 0.99)[0]["value"] is None


def test_outliers_come_worst_first(cloud):
    run("insert", cloud, "--point", "9,9", "--id", 999)
    first, second = objects("outliers", cloud, "--limit", 2)
    assert first["id"] == 999 and first["score"] > 10 * second["score"]
