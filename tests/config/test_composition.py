import random

import pytest

from sgan_lightning.config.compose import compose, merge
from sgan_lightning.config.experiment import Experiment, flatten
from sgan_lightning.config.layers import builtins
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec, Schedule
from sgan_lightning.runs.launch import preview


@pytest.fixture
def write(tmp_path):
    def write(text, name="my.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return write


def refusal(*arguments):
    with pytest.raises(UserError) as caught:
        preview(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("name", builtins())
def test_every_builtin_is_valid_and_survives_a_round_trip(name, write):
    experiment = preview(name, "data.source=sample")
    assert preview(write(experiment.to_yaml())) == experiment


def test_a_source_is_all_that_must_be_given(write):
    assert preview(write("data: {source: photos}")).plugin("variant")[0] == "stylegan2-ada"
    with pytest.raises(UserError, match=r"data\.source: this setting must be given"):
        Experiment.validate(compose(["stylegan2"]))


def test_later_configs_win_and_overrides_come_last(write):
    write("extends: stylegan2\nseed: 1\ntrain: {kimg: 7, batch: 8}", "base.yaml")
    config = preview("seed=3", write("extends: [base.yaml]\nseed: 2"), {"train": {"batch": 16}}).config
    assert (config["seed"], config["train"]["kimg"], config["train"]["batch"]) == (3, 7, 16)
    assert config["augmentations"] == {}


def test_another_plugin_replaces_the_node_and_the_same_one_keeps_it():
    changed = preview("demo/stylegan2", "variant.beta2=0.9", "variant.name=stylegan2-ada").config["variant"]
    assert (changed["beta2"], changed["share_fakes"]) == (0.9, False)
    assert preview("demo/stylegan2", "variant.name=stylegan2").config["variant"]["share_fakes"]
    assert preview("stylegan2", "loss=hinge").config["loss"] == {"name": "hinge"}


def test_null_removes_entries_and_one_plugin_can_appear_twice():
    config = preview(
        "stylegan2-ada", "regularizers.r1=null", "metrics=null", "regularizers.b={name: r1}"
    ).config
    assert (list(config["regularizers"]), config["metrics"]) == (["path_length", "b"], {})


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(write, start, newline):
    lines = ["extends: stylegan2", "variant: {generator_lr: 1e-4}", "train:", "  kimg: 1e3", "  batch: 1.6e1"]
    experiment = preview(write(start + newline.join(lines)))
    assert experiment.config["variant"]["generator_lr"] == 1e-4
    assert (experiment.train.kimg, experiment.train.batch) == (1000, 16)


def test_home_is_expanded(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    write("data: {source: '~'}")
    assert preview("~/my.yaml").with_absolute_paths().data.source == str(tmp_path.resolve())


@pytest.mark.parametrize("text", ["2024", "1.10", "no", "photos #2", "[old] scans", "a=b", "C:\\my photos"])
def test_text_on_the_command_line_stays_text(text):
    assert preview("stylegan2", f"data.source={text}").data.source == text


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (
            "generator.chanel_max=8",
            "generator.chanel_max: there is no such setting. Did you mean 'channel_max'?",
        ),
        ("generator.name=stylgan2", "Did you mean 'stylegan2'?"),
        ("generator.architecture=residul", "Did you mean 'residual'?"),
        ("regularisers.r1.gamma=1", "Did you mean 'regularizers'?"),
        ("regularizers.path_lenght=null", "Did you mean 'path_length'?"),
        ("trainer.device=2", "Did you mean 'devices'?"),
        ("train.kimg=yes", "booleans"),
        ("train.kimg=-1", "greater than 0"),
        ("train.kimg=.nan", "finite"),
        ("train.batch=2.5", "integer"),
        ("train.kimg", "Write an override as train.kimg=VALUE"),
        ("--kimg=3", "not an override"),
        ("train=3", "expected a mapping"),
        ("variant.generator_lr={by: kimg, value: {0: 1}}", "'value'"),
        ("stylegan-2", "Did you mean 'stylegan2'?"),
    ],
)
def test_mistakes_are_named(argument, expected):
    assert expected in refusal("stylegan2-ada", argument)


def test_all_mistakes_are_reported_together():
    message = refusal("stylegan2", "train.kimgs=1", "loss.name=hing", "seed=x")
    assert all(word in message for word in ("3 problems", "train.kimgs", "'hinge'", "seed"))


@pytest.mark.parametrize(
    ("text", "encoding", "expected"),
    [
        ("seed: 1", "utf-16", "UTF-8"),
        ("data:\n  background: #202020", "utf-8", "line 2: data.background has no value"),
        ("train.kimg: 5", "utf-8", "write `train: {kimg: ...}`"),
        ("extends: ~no-such-user/a.yaml", "utf-8", "unknown user's home"),
        ("- seed", "utf-8", "mapping"),
        ("seed: 1\nseed: 2", "utf-8", "duplicate"),
        ("train: {batch: {by: kimg, values: {0: 4, 0: 8}}}", "utf-8", "duplicate key 0"),
        ('data: {source: "C:\\data"}', "utf-8", "single quotes"),
        ("train:\n\tkimg: 1", "utf-8", "line 2"),
        ("train:\n\tbatch: 1", "utf-8", "not tabs"),
        ("seed:\xa01\ntrain: {}", "utf-8", "no-break spaces"),
        ("extends: my.yaml", "utf-8", "circle"),
        ("seed: " + "[" * 40 + "]" * 40, "utf-8", "nested more than 32"),
        ("seed: " + "[" * 4000 + "]" * 4000, "utf-8", "nested more than 32"),
        ("seed: !!python/object/apply:os.getpid []", "utf-8", "cannot be read"),
        ("wandb: {name: '${oc.env:HOME}'}", "utf-8", "not resolvers"),
        ("wandb: {name: '${wandb.group}x', group: '${wandb.name}x'}", "utf-8", "must name a number or text"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_files_are_refused_with_the_cause(write, text, encoding, expected):
    assert expected in refusal(write(text, encoding=encoding))


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("010", 10),
        ("08", 8),
        ("0017", 17),
        ("1_000", 1000),
        ("1e3", 1000),
        (".5e1", 5),
        ("02.5", 2.5),
        ("0x10", 16),
    ],
)
def test_numbers_are_decimal_in_files_and_overrides(write, text, number):
    assert preview(f"train.kimg={text}").train.kimg == number
    assert preview(write(f"train: {{kimg: {text}}}")).train.kimg == number


def test_leading_zeros_in_seeds_lists_and_keys(write):
    assert preview("seed=010").config["seed"] == 10
    assert preview("data.resolution=[064,0128]").data.resolution == (64, 128)
    batch = preview(write("train: {batch: {by: resolution, values: {016: 020}}}")).train.batch
    assert batch.values == {16: 20}


@pytest.mark.parametrize("text", ["1:30", "1:30.5", "1,000", "5k", "0,5"])
def test_what_is_not_a_number_is_never_taken_for_one(write, text):
    assert "train.kimg" in refusal(f"train.kimg={text}")
    assert "train." in refusal(write(f"train: {{kimg: {text}}}"))


@pytest.mark.parametrize("text", ["010", "1:30", "1e3", "08", "no", "2024-01-02", "=", "a${x", "C:\\${x}"])
def test_text_survives_a_round_trip(write, text):
    experiment = preview({"wandb": {"name": text}})
    assert experiment.wandb.name == text
    assert preview(write(experiment.to_yaml())) == experiment


def test_a_reference_keeps_the_backslashes_around_it():
    experiment = preview("wandb.project=cats", "data.source=C:\\sets\\${wandb.project}\\all")
    assert experiment.data.source == "C:\\sets\\cats\\all"


def test_a_shared_parent_applies_once(write):
    first = write("extends: demo/stylegan2\ntrain: {kimg: 7}", "first.yaml")
    assert preview(first, write("extends: demo/stylegan2\nloss: hinge")).train.kimg == 7
    assert preview(first, {"extends": "demo/stylegan2"}).train.kimg == 7
    assert preview(first, "demo/stylegan2").train.kimg == 30


def test_too_many_extended_files_are_refused(tmp_path):
    for number in range(300):
        (tmp_path / f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    assert "more than 256 files" in refusal(tmp_path / "0.yaml")


def test_blanks_remove_nothing(write):
    blank = write(
        "extends: quickstart\ntrain:\n#  kimg: 1\ngenerator:\nregularizers:\n  r1:\n  lecam:\naugmentations:"
    )
    assert preview(blank) == preview("quickstart", "regularizers.lecam={}")
    assert preview(write("extends: quickstart\naugmentations: null")).config["augmentations"] == {}


def test_references_name_other_settings():
    config = preview(
        "demo/stylegan2", "generator.w_dim=${generator.channel_max}", "wandb.name=b${train.batch}"
    )
    assert (config.config["generator"]["w_dim"], config.wandb.name) == (64, "b8")


def test_defaults_follow_the_data_and_the_batch():
    config = preview("stylegan2-ada").derive(ImageSpec(3, 256, 256)).config
    assert config["train"]["batch"] == 16
    assert config["regularizers"]["r1"]["gamma"] == pytest.approx(0.0002 * 256**2 / 16)
    assert (config["generator"]["channel_base"], config["variant"]["ema_half_life_kimg"]) == (16384, 5)


def test_a_schedule_is_replaced_whole_or_edited_by_point():
    base = {"variant": {"generator_lr": {"by": "resolution", "values": {4: 0.1, 8: 0.2}}}}
    edited = preview(base, "variant.generator_lr.values.8=0.3").config["variant"]["generator_lr"]
    replaced = preview(base, "variant.generator_lr={by: kimg, values: {0: 1}}").config["variant"][
        "generator_lr"
    ]
    assert (edited["values"], replaced["values"]) == ({4: 0.1, 8: 0.3}, {0: 1})


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("linear", [2, 3, 6, 6]), ("cosine", [2, 4 - 2**0.5, 6, 6]), ("step", [2, 2, 6, 6])],
)
def test_schedules(shape, expected):
    schedule = Schedule("kimg", {5: 6, 1: 2}, shape)
    assert [schedule.at(Clock(kimg * 1000)) for kimg in (0, 2, 5, 9)] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_composition_properties(seed):
    rng = random.Random(seed)
    keys = ["train.kimg", "train.batch", "generator.z_dim", "regularizers.r1.gamma", "variant.generator_lr"]
    assignments = [(rng.choice(keys), rng.randint(1, 99)) for _ in range(8)]

    def nested(key, value):
        head, _, rest = key.partition(".")
        return {head: nested(rest, value) if rest else value}

    layers = [nested(*assignment) for assignment in assignments]
    config = compose(["stylegan2", *layers])
    assert config == compose(["stylegan2", *(f"{key}={value}" for key, value in assignments)])
    assert dict(flatten(config)).items() >= dict(assignments).items()
    assert merge(config, config) == config == merge(config, {})
    split = rng.randrange(len(layers))
    assert compose([compose(["stylegan2", *layers[:split]]), *layers[split:]]) == config


@pytest.mark.parametrize("recipe", ["stylegan3-t", "stylegan3-r"])
@pytest.mark.parametrize(("resolution", "gamma"), [(128, 0.512), (256, 2.048), (512, 8.192), (1024, 32.768)])
def test_stylegan3_has_its_authors_gamma(recipe, resolution, gamma):
    experiment = preview(recipe, f"data.resolution={resolution}", "train.batch=32")
    assert experiment.config["regularizers"]["r1"]["gamma"] == pytest.approx(gamma)


def test_a_run_keeps_the_gamma_that_it_began_with():
    earlier = preview("stylegan3-t", "data.resolution=256", "regularizers.r1.gamma=0.4")
    assert preview("stylegan3-t").continuing(earlier).changes_from(earlier, {}) == []


def test_a_seed_is_read_as_other_numbers_are(write):
    assert preview(write("seed: '12'")).config["seed"] == 12
    assert all("seed" in refusal(f"seed={text}") for text in ("-1", "1.5", "yes", "4294967296", "1:30"))


def test_none_from_a_wandb_agent_is_null():
    assert preview("data.split=None", "augmentations.ada=None") == preview("augmentations.ada=null")
    assert preview("data.split='None'").data.split == "None"


def test_adam_is_the_same_experiment_whether_or_not_it_is_named():
    base = preview("fast")
    assert (
        preview("fast", "optimizers.generator=adam", "optimizers.discriminator={}").changes_from(base, {})
        == []
    )
    decayed = {"optimizers": {"generator": {"name": "adamw", "weight_decay": 0.5}}}
    assert "optimizers.generator.name: absent there, adamw here" in preview("fast", decayed).changes_from(
        base, {}
    )
    assert preview("fast", decayed, "optimizers.generator=rmsprop") == preview(
        "fast", "optimizers.generator.name=rmsprop"
    )
    assert preview("fast", decayed, "optimizers.generator=null") == base


@pytest.mark.parametrize(
    "demo, section, name",
    [
        ("demo/stylegan2-ada", "discriminator", "san-fast"),
        ("demo/stylegan2-ada", "discriminator", "san-stylegan2"),
        ("demo/stylegan2-ada", "generator", "stylegan3"),
    ],
)
def test_a_swapped_network_keeps_its_size(demo, section, name):
    before, after = (preview(demo, *swap).config[section] for swap in ([], [f"{section}.name={name}"]))
    assert after["name"] == name
    assert (after["channel_base"], after["channel_max"]) == (512, before["channel_max"])


def test_a_recipe_carries_nothing_over_from_another():
    after, alone = (preview(*before, "fast", "data.resolution=32") for before in (["demo/stylegan2"], []))
    assert after.config["generator"] == alone.config["generator"]
