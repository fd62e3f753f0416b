from pathlib import Path

import pytest

from sgan_lightning import sweep
from sgan_lightning.errors import UserError
from sgan_lightning.sweeps.planning import Design
from sgan_lightning.sweeps.space import Space, read_values

SWEEPS = Path(__file__).parents[2] / "docs" / "sweeps"


def plan(*arguments, **options):
    return {job.name: job.experiment.config for job in Design(arguments, options).jobs(Path("study"))}


def test_arms_times_a_grid():
    runs = plan(
        "demo/stylegan2",
        "regularizers.r1.gamma=7",
        arms={"base": None, "weak": {"regularizers.r1.gamma": 1e-5}},
        grid={"loss": ["nonsaturating", "hinge"]},
    )
    assert {
        name: (run["regularizers"]["r1"]["gamma"], run["loss"]["name"]) for name, run in runs.items()
    } == {
        "base_loss-nonsaturating": (7, "nonsaturating"),
        "base_loss-hinge": (7, "hinge"),
        "weak_loss-nonsaturating": (1e-5, "nonsaturating"),
        "weak_loss-hinge": (1e-5, "hinge"),
    }
    assert [run["wandb"]["group"] for run in runs.values()] == [f"study.{name}" for name in runs]


def test_the_seeds_of_an_arm_share_a_group_in_wandb():
    def groups(*settings, **space):
        runs = plan("demo/stylegan2", *settings, grid={"seed": [0, 1]}, **space)
        return [run["wandb"]["group"] for run in runs.values()]

    assert groups(arms={"a": None, "b": "loss=hinge"}) == ["study.a", "study.a", "study.b", "study.b"]
    assert groups() == ["study", "study"]
    assert groups("wandb.group=mine", arms={"a": None}) == ["mine", "mine"]


def test_a_grid_does_not_bring_back_what_an_arm_removes():
    runs = plan(
        "demo/stylegan2",
        arms={"a": None, "b": "regularizers.r1=null"},
        grid={"regularizers.r1.gamma": [1, 2]},
    )
    assert [run["regularizers"].get("r1", {}).get("gamma") for run in runs.values()] == [1, 2, None]


@pytest.mark.parametrize(
    "section", ["arms: {off: {seed: 1}}", "arms: {1.10: {}}", "grid: {data.source: [007]}"]
)
def test_names_that_yaml_misreads_are_refused(tmp_path, section):
    (tmp_path / "study.yaml").write_text(f"extends: demo/stylegan2\nsweep: {{{section}}}")
    with pytest.raises(UserError, match="Put it in quotes"):
        plan(str(tmp_path / "study.yaml"))


def test_sweeping_a_collection_chooses_its_entries_and_keeps_their_settings():
    choices = ["ada", "diffaugment", None, ["blur", "ada"]]
    runs = plan("demo/stylegan2-ada", "augmentations.ada.target=0.3", grid={"augmentations": choices})
    assert [list(run["augmentations"]) for run in runs.values()] == [["ada"], ["diffaugment"], [], choices[3]]
    assert runs["augmentations-ada"]["augmentations"]["ada"]["target"] == 0.3


def test_a_files_own_settings_outlast_an_arms_recipe_and_its_files_lie_beside_it(tmp_path):
    (tmp_path / "hinge.yaml").write_text("loss: hinge")
    file = tmp_path / "study.yaml"
    text = "data: {source: photos}\r\nsweep:\r\n  arms: {2: demo/stylegan2, 3: demo/stylegan3-t hinge.yaml}"
    file.write_text(text, encoding="utf-8-sig")
    runs = plan(file, grid={"seed": [5]})
    assert [
        (run["data"]["source"], run["generator"]["name"], run["loss"]["name"]) for run in runs.values()
    ] == [
        ("photos", "stylegan2", "nonsaturating"),
        ("photos", "stylegan3", "hinge"),
    ]
    assert list(runs) == ["2_seed-5", "3_seed-5"]


def test_names_hold_no_path_and_stay_distinct():
    names = list(plan(grid={"data.source": ["/secret/a/photos", "/secret/b/photos", "../.."]}))
    assert len(set(names)) == 3
    assert names[0].startswith("source-photos-")
    assert not any("secret" in name or "/" in name for name in names)


def test_the_same_experiment_is_planned_once():
    assert list(plan("demo/stylegan2", grid={"regularizers.r1.gamma": [1, 1.0]})) == ["gamma-1"]


def test_random_draws_repeat_and_follow_their_distribution():
    ranges = {"rate": {"log_uniform": (1e-4, 1)}, "beta": {"uniform": (0.999, 1)}, "n": {"integer": (1, 3)}}
    points = list(Space(random=ranges, trials=400).points())
    assert list(Space(random=ranges | {"loss": ["a"]}, trials=2).points()) == [
        point | {"loss": "a"} for point in points[:2]
    ]
    assert list(Space(random=ranges, trials=2, seed=1).points()) != points[:2]
    assert 160 < sum(point["rate"] < 1e-2 for point in points) < 240
    assert all(1e-4 <= point["rate"] <= 1 and 0.999 <= point["beta"] <= 1 for point in points)
    assert len({point["beta"] for point in points}) > 300
    assert {point["n"] for point in points} == {1, 2, 3}


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("regularizers.r1.gamma=1e-3, 2,null", [0.001, 2, None]),
        ("data.source=2024,my photos,'a,b',~/c", ["2024", "my photos", "a,b", "~/c"]),
        ("variant.betas=[0,0.9],[0.5,0.99]", [[0, 0.9], [0.5, 0.99]]),
        ("seed=integer:0:9", {"integer": [0, 9]}),
    ],
)
def test_values_on_the_command_line(option, values):
    assert read_values(option) == (option.partition("=")[0], values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "varies nothing"),
        ({"grid": {"seed": []}}, "no values"),
        ({"grid": {"seed": 3}}, "list"),
        ({"grid": {"seed": range(1001)}}, "1,001 runs"),
        ({"random": {"seed": [0]}}, "trials"),
        ({"random": {"seed": {"log_uniform": [0, 1]}}, "trials": 1}, "above 0"),
        ({"random": {"seed": {"normal": [0, 1]}}, "trials": 1}, "one of uniform"),
        ({"arms": {"a": "seed=1", "A": "seed=2"}}, "share a folder"),
        ({"grid": {"loss": ["hinge", "hing"], "seed": [0, 1]}}, "loss-hing_seed-0: .*'hinge'"),
        ({"grid": {"seed": [0]}, "index": 1}, "from 0 to 0"),
        # These show only once the networks are built, the data is read or the weights are sought.
        ({"grid": {"augmentations.ada.p": [0, 2]}}, "p-2: ADA's p is a probability"),
        ({"grid": {"data.source": ["sample", "./nowhere"]}}, "nowhere"),
        ({"grid": {"metrics": [None, "equivariance"]}}, "Fourier input"),
    ],
)
def test_any_mistake_stops_the_sweep_before_its_first_run(base, commands, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        sweep(*base, **options, out=tmp_path)
    assert not commands
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "runs"), [("r1-gamma", 6), ("ada-200", 2)])
def test_the_shipped_sweeps(name, runs):
    assert len(plan(SWEEPS / f"{name}.yaml", "data.source=sample")) == runs


@pytest.mark.parametrize("ends", ["", ":1", ":a:2", ":1:2:3"])
def test_a_malformed_range_shows_the_form(ends):
    with pytest.raises(UserError, match="seed=integer:LOW:HIGH"):
        read_values(f"seed=integer{ends}")


def test_one_word_for_a_list_asks_for_brackets():
    with pytest.raises(UserError, match=r"got 'z', expected a list in \[brackets\]"):
        plan("demo/fast", "metrics.ppl.spaces=z", grid={"seed": [0]})


def test_a_file_is_no_place_for_a_sweep(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(UserError, match="notes is a file"):
        sweep("demo/fast", grid={"seed": [0]}, out=tmp_path / "notes" / "study")


@pytest.mark.parametrize("path", ["C:\\data\\photos", "\\\\server\\new\\", "caf\udce9", "d${x"])
def test_paths_reach_a_run_as_they_were_written(path):
    for options in (
        {"arms": {"a": f"data.source={path}"}},
        {"arms": {"a": f'seed=1 data.source="{path}"'}},
        {"arms": {"a": {"data.source": path}}},
        {"grid": dict([read_values(f"data.source='{path}'")])},
    ):
        assert [run["data"]["source"] for run in plan(**options).values()] == [path]
    assert read_values("data.source=C:\\a,D:\\b")[1] == ["C:\\a", "D:\\b"]


def test_a_python_object_cannot_be_swept_over():
    with pytest.raises(UserError, match="cannot be a Python object"):
        plan({"data": {"source": object()}}, grid={"seed": [0]})
