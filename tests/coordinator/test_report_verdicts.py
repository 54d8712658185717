"""What a report says first: what was learnt, what did not finish, and who won, if anyone."""

import json
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from memory import play, when
from shell import ROOT

import fedrig
from fedrig.coordinator.analysis.study import Cell, summarise_study
from fedrig.coordinator.analysis.study_result import Estimate
from fedrig.coordinator.report.charts.style import Chart
from fedrig.coordinator.report.html import Folded
from fedrig.coordinator.report.pages.ranking import by_intervals, ranking
from fedrig.coordinator.report.pages.several import page_of
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.folder import RunFolder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run that finished, and one that lost its cloud in round 4."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("runs"))
        lost = when("cloud", "aggregate", 4, "kill")
        return play(rounds=3).run.folder, play(meddle=lost, rounds=5).run.folder


def copied(folder, to, **scores):
    """A copy of a run with other test scores: each a list with the figure after each round."""
    shutil.copytree(folder, to)
    result = json.loads(Path(to, "result.json").read_text())
    result["test"] |= {key: values[-1] for key, values in scores.items()}
    result["test_details"]["to_beat"] = None
    Path(to, "result.json").write_text(json.dumps(result))
    rounds = pd.read_csv(Path(to, "rounds.csv")).assign(bytes=1000, **scores)
    rounds.to_csv(Path(to, "rounds.csv"), index=False)
    return Path(to).absolute()


def blocks(page, title, kind):
    [section] = [each for each in page.sections if each.title == title]
    found = (each.table if isinstance(each, Folded) else each for each in section.blocks)
    return [each for each in found if isinstance(each, kind)]


def study(runs, finals, metric=None, target=None):
    """A study whose runs have these final accuracies. None is a run that did not finish."""
    cells = []
    for name, values in finals.items():
        for seed, value in enumerate(values):
            to = f"study/runs/{name}/seed-{seed}"
            if value is None:
                folder = Path(shutil.copytree(runs[1], to)).absolute()
            else:
                folder = copied(
                    runs[0], to, accuracy=[0.5, 0.6, value], loss=[0.9, 1 - value, 1 - value]
                )
            cells.append(Cell(name, f"seed-{seed}", folder, None if value else "It was lost."))
    root = Path("study").absolute()
    result = summarise_study(cells, root, target, False, chosen_metric=metric)
    result.write(root / "study.json")
    return root, result


def test_it_opens_with_what_was_learnt_and_gives_the_numbers(runs):
    page, run = page_of(runs[:1]), fedrig.Run(runs[0])
    right = sum(run.result["test_details"]["confusion"][at][at] for at in (0, 1))
    assert page.answer[0].startswith('A model learnt to predict "target" (0 or 1) from 13 columns')
    assert "4 sites (Cleveland, Hungary, Switzerland, VA Long Beach)" in page.answer[0]
    assert "736 rows" in page.answer[0] and "184 test rows" in page.answer[1]  # of 920, a fifth
    assert f"right answer for {right / 184:.0%}" in page.answer[1] and not page.notices
    sites = blocks(page, "Each site", TextTable)[0].rows
    sizes = pd.read_csv(ROOT / "datasets/builtin/heart.csv").hospital.value_counts()
    assert {row[0]: int(row[1]) + int(row[2]) for row in sites} == sizes.to_dict()
    cloud, edges, both = blocks(page, "Time, bytes and energy", TextTable)[0].rows
    assert (edges[0], edges[2], edges[3]) == ("4 edges", cloud[3], cloud[2])
    assert both[2] == f"{run.rounds.bytes.sum() / 1000:.3g} kB"


def test_the_curves_follow_the_metric(runs):
    page, rounds = page_of(runs[:1], "auc"), pd.read_csv(runs[0] / "rounds.csv")
    axes = blocks(page, "Learning", Chart)[0].panels[0].axes
    assert axes.lines[0].get_ydata().tolist() == rounds.auc.tolist()
    assert page.figures[0] == (f"{rounds.auc.iloc[-1]:.3f}", "Test AUC")
    with pytest.raises(fedrig.BadInput, match="classification has no metric rmse"):
        page_of(runs[:1], "rmse")
    with pytest.raises(fedrig.BadInput, match="classification has no metric c_index"):
        fedrig.compare(metric="c_index", out="study")
    assert not Path("study").exists()


def test_an_unfinished_run_says_so_first_however_it_ended(runs):
    folder = Path(shutil.copytree(runs[1], "my run")).absolute()
    [notice] = (page := page_of([folder])).notices
    assert page.title.startswith("Unfinished") and "done 3 of 5 rounds" in notice.text
    assert shlex.split(notice.command) == ["fedrig", "resume", str(folder)]
    result = json.loads((file := folder / "result.json").read_text())
    file.write_text(json.dumps(result | {"resume_options": ["--deadline", "60"]}))
    assert page_of([folder]).notices[0].command.endswith("' --deadline 60")
    file.write_text(json.dumps(result | {"resume_options": None}))
    assert page_of([folder]).notices[0].command is None
    file.write_text(
        json.dumps(result | {"status": "finished", "rounds": 2})
    )  # extended, then killed
    assert "cut short" in page_of([folder]).notices[0].text
    file.unlink()
    assert page_of([folder]).notices[0].command == notice.command
    with closing(RunFolder(folder)):
        assert "is still going" in page_of([folder]).notices[0].text
    (folder / "rounds.csv").unlink()
    assert "done 0 of 5 rounds" in page_of([folder]).notices[0].text


def test_among_several_runs_an_unfinished_one_is_not_ranked(runs):
    best = copied(runs[1], "best", accuracy=[0.99] * 3)
    page = page_of([best, *(copied(runs[0], name, accuracy=[0.7] * 3) for name in "ab")])
    assert page.notices[0].command == f"fedrig resume {best}"
    assert page.answer[1] == 'It is a tie for the best accuracy: "a" (0.700), "b" (0.700).'
    *_, last = blocks(page, "Side by side", TextTable)[0].rows
    assert last[:2] == ["best", "Unfinished after 3 rounds"] and not any(last[2:])
    assert "best (unfinished)" in blocks(page, "Side by side", Chart)[0].panels[0].legend


def test_runs_on_other_test_rows_are_not_ranked(runs):
    answer = page_of([runs[0], play(rounds=1, seed=1).run.folder]).answer
    assert "not ranked against each other" in answer[-1] and "best" not in " ".join(answer)


@pytest.mark.parametrize(
    ("metric", "second", "words"),
    [
        ("accuracy", 0.70, '"a" wins, with the best accuracy: 0.800 (0.760 to 0.840). Clearly'),
        ("accuracy", 0.75, 'There is no clear winner. "a" has the best'),
        ("accuracy", 0.795, 'It is a tie for the best accuracy: "a" (0.800), "b" (0.795).'),
        ("rmse", 0.70, '"b" wins'),
    ],
)
def test_only_a_clear_lead_wins(metric, second, words):
    scores = {
        name: Estimate(mean=mean, interval=[mean - 0.04, mean + 0.04], n=1)
        for name, mean in {"a": 0.8, "b": second}.items()
    }
    assert ranking(metric, scores, by_intervals(scores), "by chance").startswith(words)


def test_a_study_ranks_only_variants_with_all_their_runs(runs):
    finals = {
        "base": [0.70, 0.71, 0.72],
        "good": [0.80, 0.82, 0.81],
        "same": [0.81, 0.80, 0.815],  # which the study itself tests against "base" only
        "lucky": [0.99, None, None],
    }
    root, result = study(runs, finals)
    page = page_of([root])
    assert page.answer[1] == (
        'It is a tie for the best accuracy: "good" (0.810), "same" (0.808). '
        'Clearly behind: "base" (0.710).'
    )
    assert '"lucky" (1 of 3 runs finished)' in page.notices[0].text
    assert page.notices[1].command == f"fedrig resume {root}/runs/lucky/seed-1"
    assert [value for value, _ in page.figures] == ["0.810", "0.808", "0.710"]
    assert result.target_accuracy == 0.794  # 98% of 0.81
    (root / "study.json").rename(root / ".study")  # as if it were stopped before the summing up
    assert "It has finished 10 runs" in page_of([root]).notices[0].text


def test_a_studys_curves_and_costs_to_target_follow_the_metric(runs):
    finals = {"worse": [0.60, 0.62], "better": [0.79, 0.81]}
    root, result = study(runs, finals, "loss")
    better, worse = result.variants["better"], result.variants["worse"]
    assert better.curve == pytest.approx([0.9, 0.2, 0.2]) and result.target_accuracy == 0.204
    assert (better.to_target.reached, better.to_target.bytes.mean) == (1, 2000)
    assert worse.to_target.reached == 0
    page = page_of([root], "accuracy")
    to_target = blocks(page, "Time, bytes and energy", TextTable)[1]
    assert "accuracy first reached 0.784" in to_target.caption
    assert to_target.rows[1][:3] == ["better", "2 of 2", "3.0"]
    by_round, by_time = blocks(page, "Learning", Chart)[0].panels
    assert by_round.axes.lines[1].get_ydata() == pytest.approx([0.5, 0.6, 0.8])
    assert by_time.axes.get_xlim()[0] == 0


def test_no_cost_axis_of_the_first_releases_study_is_negative():
    page = page_of([ROOT / "tests/samples/format-1/study"])
    for panel in blocks(page, "Time, bytes and energy", Chart)[0].panels:
        assert panel.axes.get_xlim()[0] == 0
        assert min(min(line.get_xdata()) for line in panel.axes.lines) >= 0
