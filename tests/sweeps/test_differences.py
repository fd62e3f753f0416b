"""Rankings, intervals and the files for a paper, on run folders whose scores are made up."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy.stats import ttest_rel

from sgan_lightning import compare, train
from sgan_lightning.errors import UserError
from sgan_lightning.reports import Comparison, curves, tables
from sgan_lightning.runs import Run

AWKWARD = r"[a]_50% \input{b} & $c$ #1 ~^<|>--d"


@pytest.fixture(scope="module")
def template(base, tmp_path_factory):
    return train(*base, out=tmp_path_factory.mktemp("template"))


@pytest.fixture
def made_up(template, tmp_path, monkeypatch):
    """Writes a run whose score at 1, 2, ... kimg is as given. Runs with one `batch` are one experiment."""
    monkeypatch.setattr(Run, "finished", True)

    def made_up(name, seed, values, batch=4, pace=10, better="lower"):
        (folder := tmp_path / name).mkdir(parents=True, exist_ok=True)
        run, config = Run(folder), template.config_file.read_text()
        config = re.sub(
            r"(?m)^  batch: 4", f"  batch: {batch}", re.sub(r"(?m)^seed: 0", f"seed: {seed}", config)
        )
        run.config_file.write_text(config)
        shutil.copy(template.record_file, folder)
        about = {"fd/better": better, "fd/protocol": "samples=16"}
        rows = [
            {"kimg": kimg, "due_kimg": kimg, "seconds": pace * kimg, "fd": value, **about}
            for kimg, value in enumerate(values, 1)
        ]
        run.metrics_file.write_text("\n".join(map(json.dumps, rows)))
        return run

    return made_up


def arm(made_up, name, finals, **details):
    return [made_up(f"{name}-{seed}", seed, [value], **details) for seed, value in enumerate(finals)]


def differences(comparison, way=0):
    (rankings,) = comparison.rankings.values()
    return {result.group.name: each for result, each in rankings[way].differences.items()}


@pytest.mark.parametrize(("better", "verdict"), [("lower", "better"), ("higher", "worse")])
def test_pairing_finds_a_small_difference_among_unlike_seeds(made_up, tmp_path, better, verdict):
    base, ours = [100, 150, 200], [98, 147.5, 197.8]
    runs = arm(made_up, "base", [*base, 900], better=better)
    runs += arm(made_up, "ours", [*ours, None], batch=8, better=better)[::-1]
    comparison = Comparison(runs, tmp_path, "base")
    found = differences(comparison)["ours"]
    assert (found.verdict, found.pairs, found.mean) == (verdict, 3, pytest.approx(-6.7 / 3))
    assert (found.low, found.high) == pytest.approx(tuple(ttest_rel(ours, base).confidence_interval()))
    table = tables.rankings_table(comparison)
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    assert {(row["experiment"], row["low"]) for row in rows} == {("ours", found.low), ("base", None)}


def test_arms_that_differ_only_in_name_are_indistinguishable(made_up, tmp_path):
    random, verdicts = np.random.default_rng(0), []
    for _ in range(20):
        luck = random.normal(150, 8, 3)
        runs = [run for name in "ab" for run in arm(made_up, name, luck + random.normal(0, 5, 3))]
        verdicts.append(differences(Comparison(runs, tmp_path, "a"))["b"].verdict)
    assert verdicts.count("indistinguishable") >= 18

    runs = arm(made_up, "a", luck) + arm(made_up, "b", luck)
    assert differences(Comparison(runs, tmp_path, "a"))["b"] == ("indistinguishable", 3, 0, 0, 0)


def test_the_command_says_what_the_seeds_cannot_show(made_up, sgan, tmp_path):
    arm(made_up, "base", [146.5, 160.3])
    arm(made_up, "ours", [162.7, 148.9], batch=8)
    made_up("once", 0, [170], batch=12)
    printed = sgan("compare", tmp_path).out
    assert "These seeds cannot tell base from ours." in printed
    assert "too few seeds to tell base from once." in printed
    assert "cannot tell ours from base." in sgan("compare", tmp_path, "--baseline", "ours").out
    assert "Choose from: base, once, ours." in sgan("compare", tmp_path, "--baseline", "our", status=1).err


def test_at_equal_time_a_slow_arm_loses_its_lead(made_up, tmp_path):
    runs = [made_up(f"quick-{seed}", seed, [90, 60, 50 + seed]) for seed in (0, 1)]
    runs += [made_up(f"slow-{seed}", seed, [80, 40, 30], batch=8, pace=20) for seed in (0, 1)]
    runs += [made_up("slowest", 0, [1, 1, 1], batch=12, pace=40)]
    comparison = Comparison(runs, tmp_path, "quick")
    ((by_kimg, by_time),) = comparison.rankings.values()
    assert [result.group.name for result in by_kimg.ranked] == ["slowest", "slow", "quick"]
    assert [(each.group.name, each.kimg, each.seconds, each.mean) for each in by_time.ranked] == [
        ("quick", 3, 30, 50.5),
        ("slow", 1.5, 30, 60),
    ]
    assert differences(comparison, 1)["slow"].mean == 9.5
    assert "no score at this time for slowest" in tables.ranking_table(comparison, by_time).notes[-1]

    left, right = curves.score_figure(comparison, by_kimg.measure).axes
    assert left.lines[0].get_xydata().tolist() == [[1, 90], [2, 60], [3, 50.5]]
    assert right.lines[1].get_xdata().tolist() == [20, 40, 60]
    assert left.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(50.5 - 0.5**0.5)


@pytest.mark.parametrize(
    ("values", "log"), [((0, 0), False), ((-3, 9), False), ((2, 400), True), ((1e-9, 1e9), True)]
)
def test_a_chart_draws_its_lines_and_says_when_its_scale_is_logarithmic(
    made_up, tmp_path, monkeypatch, values, log
):
    monkeypatch.setattr(Run, "finished", False)
    comparison = Comparison([made_up("a", 0, values), made_up("b", 0, [], batch=8)], tmp_path)
    svg = curves.curves_svg(comparison, *comparison.measures)
    assert ("log scale" in svg) == log
    lines = re.findall(r'style="[^"]*dasharray[^"]*"', svg)
    assert len(lines) == 3 and all("#0072b2" in line for line in lines)  # by kimg, by time and in the legend
    assert svg.count("<text") > 5


@pytest.mark.parametrize(
    ("names", "shared"),
    [
        (("ours-0", "ours-1"), "ours"),
        (("my-ours9", "my-ours10"), "my-ours"),
        (("ours_s0", "ours_s1"), "ours"),
        (("seed-0_gamma-1", "seed-1_gamma-1"), "gamma-1"),
        (("blur-ada_seed-0-3fa21b", "blur-ada_seed-1-99c0de"), "blur-ada"),
        (("ours/0", "ours/1"), "ours"),
        (("monday", "friday"), "monday and 1 more"),
    ],
)
def test_seeds_take_the_name_that_they_share(made_up, tmp_path, names, shared):
    runs = [made_up(name, seed, [1]) for seed, name in enumerate(names)]
    assert [group.name for group in Comparison(runs, tmp_path).groups] == [shared]


def test_names_stay_text_in_the_table_and_the_curves(made_up, template, tmp_path):
    runs = arm(made_up, AWKWARD, [3, 4]) + arm(made_up, "b", [5, 7], batch=8) + [made_up("_c$^$", 0, [9], 12)]
    comparison = compare(*runs, out=tmp_path / "paper")
    table = comparison.table_file.read_text(encoding="utf-8")
    assert r"{}[a]\_\allowbreak{}50\% \textbackslash{}input\{b\} \& \$c\$ \#1 " in table
    assert r"3.50 $\pm$ 0.71 & baseline" in table
    count = sum(each.numel() for each in template.load("cpu").generator.parameters())
    assert f"& {count / 1e6:.3g}M + " in table
    (legend,) = curves.score_figure(comparison, *comparison.measures).legends
    assert [text.get_text() for text in legend.texts] == [AWKWARD, "b", "_c$^$"]
    assert b"/Type3" not in comparison.curves_file.read_bytes()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_table_compiles_and_fits_the_page(made_up, tmp_path):
    compare(*arm(made_up, AWKWARD, [3, 4]), *arm(made_up, '*"`', [5, None], batch=8), out=tmp_path)
    preamble = r"\documentclass{article}\usepackage{booktabs}\textwidth=5.5in"
    paper = preamble + r"\begin{document}\input{table}\end{document}"
    done = subprocess.run(["pdflatex", "-halt-on-error", paper], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("table.tex", b"\\toprule", b"% mine\n\\toprule"),
        ("curves.pdf", b"%%EOF", b"%%EOF\nnotes\n%%EOF"),  # as a reader appends its notes
        ("curves.pdf", b"/MediaBox", b"/Rotate 90 /MediaBox"),  # as an editor writes the file anew
    ],
)
def test_an_edited_table_or_figure_is_kept(made_up, tmp_path, name, old, new):
    arm(made_up, "a", [1])
    compare(tmp_path)
    (tmp_path / name).write_bytes(edited := (tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(UserError, match="--overwrite"):
        compare(tmp_path)
    assert (tmp_path / name).read_bytes() == edited
