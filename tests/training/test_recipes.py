"""From a config to its recipe, and from that to a key, a folder's name and a command."""

import dataclasses
import shlex
from unittest.mock import Mock

import pytest

from mpjax._runs.recipe import Recipe
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study import grid
from mpjax.training import Config, build_model, train
from mpjax.training.resolve import config_of, draft, resolve
from tests import tiny

MLP = "--model mlp --epochs 2"
# The folders that the release of format 3 made for these commands, on the digits. Its head began at zero.
NAMES = {
    "--epochs 2 --width 4": "vanilla-alpha2-seed0-b7581b50",
    "--model 'mlp(depth=3, width=16)' --epochs 2": "mlp-alpha2-seed0-5a957fa5",
    "--model linear --width 7 --epochs 2 --dtype bfloat16": "linear-alpha2-seed0-804c0f89",
    "--model resnet9 --width 2 --epochs 1 --augment --cutout 2": "resnet9-alpha2-seed0-473d1767",
    MLP: "mlp-alpha2-seed0-fb2f9f09",
    f"{MLP} --width 128 --alpha 2 --learning-rate 0.03": "mlp-alpha2-seed0-fb2f9f09",
    f"{MLP} --width 32": "mlp-alpha2-seed0-9f1bc082",
    f"{MLP} --alpha 1": "mlp-alpha1-seed0-41f8a6aa",
    f"{MLP} --objective likelihood --alpha 4": "mlp-likelihood-seed0-debffa96",
    f"{MLP} --label-smoothing 0.1": "mlp-likelihood-seed0-2414f908",
    f"{MLP} --objective 'likelihood(focal_gamma=2)'": "mlp-likelihood-seed0-61d60163",
    f"{MLP} --objective 'intersection(alpha=4)' --prior frequency --imbalance 5": "mlp-alpha4-seed0-8b40f220",
    f"{MLP} --doubt 0.2 --label-noise 0.2 --split-seed 3": "mlp-alpha2-seed0-de3e22dd",
    f"{MLP} --objective 'gce(gamma=0.3)'": "mlp-gce-seed0-610e5b5c",
    f"{MLP} --objective 'gce(gamma=0.7)' --seed 1": "mlp-gce-seed1-9cee5989",
    f"{MLP} --objective pooled --alpha 3": "mlp-pooled-seed0-ccc98c2d",
    f"{MLP} --hidden-alpha 3 --step-epochs 4 --imbalance 1 --seed 2": "mlp-alpha2-seed2-187960c0",
    f"{MLP} --optimizer adamw --learning-rate 0.03": "mlp-alpha2-seed0-14f2eb90",
    f"{MLP} --dtype bfloat16 --init-std 0.1 --body-rate-factor 0.5": "mlp-alpha2-seed0-ac24e7a3",
    f"{MLP} --train-size 200 --batch-size 128": "mlp-alpha2-seed0-d460fe3e",
}
NAMES_OF_FORMAT_1 = [
    ({}, "digits-vanilla-alpha2-seed0-4164e1af"),
    ({"objective": "likelihood", "alpha": 4}, "digits-vanilla-likelihood-seed0-2c606993"),
    ({"label_smoothing": 0.1, "dropout": 0.2, "seed": 3}, "digits-vanilla-likelihood-seed3-adcda987"),
    (
        {"model": "resnet9", "alpha": 0.5, "prior": "frequency", "optimizer": "adamw"},
        "digits-resnet9-alpha0.5-seed0-cf4968b7",
    ),
    (
        {"data": "a b.npz", "hidden_weight": 1, "hidden_alpha": 4, "schedule": "step"},
        "a-b-vanilla-alpha2-seed0-01547840",
    ),
]


@pytest.fixture
def placed(tmp_path, monkeypatch):
    """A function from a command to the run that it would train."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mpjax.cli.training.train_in_folder", begin := Mock())

    def place(command):
        assert main(shlex.split(command)[1:]) == 0
        return begin.call_args.args[0]

    return place


@pytest.mark.parametrize(("flags", "name"), NAMES.items(), ids=NAMES)
def test_a_released_command_finds_its_folder_and_so_does_its_recipes_command(placed, flags, name):
    run = placed(f"mpjax train {flags} --head-gain 0")
    assert run.folder.path.as_posix() == f"runs/digits-{name}"
    assert placed(run.recipe.command).recipe.key == run.recipe.key


@pytest.mark.parametrize(("settings", "name"), NAMES_OF_FORMAT_1)
def test_a_command_of_format_1_finds_its_folder(settings, name):
    assert (
        draft(Config(**settings, head_gain=0)).replace(batch_size=128, fingerprint="fingerprint").name == name
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--data 'my table.csv' --label-column label --features b a",
        "--objective 'tests.training.own:poly(epsilon=0.25)' --optimizer adamw --weight-decay 1e-05",
        "--model 'tests.training.own:net(hidden=4)'",
        "--model tests.training.own:net --dropout 0",
        "--train-size 200 --validation-fraction 0.2 --log-test --curve-size 50",
        "--objective 'z_loss(weight=0.01)' --nesterov --schedule step --step-epochs 3 --warmup 0",
        "--objective logit_adjustment --imbalance 10 --adjust-afterwards 0.5 --image-size 4",
        "--fold 0 --head-gain 0",
        "--fold 4 --init-std 0.1",
        "--hidden-weight 0.1 --hidden-alpha 3 --activity-weight 0.01 --variance-weight 0.02",
        "--model linear --objective likelihood --doubt 0.1 --validation-fraction 0 --batch-size 5000",
    ],
)
def test_a_recipes_command_its_config_and_its_json_each_give_it_again(placed, flags):
    tiny.write_table("my table.csv")
    recipe, problem, _ = placed(f"mpjax train {flags}")
    assert placed(recipe.command).recipe == recipe
    assert resolve(config_of(recipe), problem) == recipe
    assert Recipe.from_json(recipe.to_json(), recipe.fingerprint, recipe.origin).key == recipe.key


def test_a_command_quotes_its_features():
    assert "--features 'mean radius' b" in draft(Config(features=["mean radius", "b"])).command


def test_a_recipe_and_a_config_have_the_same_settings():
    assert list(Recipe().settings) == [field.name for field in dataclasses.fields(Config)]


def test_an_alpha_that_is_not_typed_is_2_as_it_was_released():
    assert Config().alpha is None and draft(Config()) == draft(Config(alpha=2))


def test_a_config_stays_as_it_was_typed():
    typed = {"objective": "likelihood(doubt=0.1)", "alpha": 7, "model": "absent.py:net", "hidden_alpha": 3}
    defaults = {field.name: field.default for field in dataclasses.fields(Config)}
    assert vars(Config(**typed)) == defaults | typed


@pytest.mark.parametrize(
    ("change", "setting", "value"),
    [({"optimizer": "adamw"}, "learning_rate", 0.002), ({"model": "mlp"}, "width", 128)],
)
def test_a_replaced_setting_is_as_if_typed(change, setting, value):
    replaced = dataclasses.replace(Config(), **change)
    assert replaced == Config(**change) and getattr(draft(replaced), setting) == value


@pytest.mark.parametrize("settings", [{"optimizer": "adamw"}, {"momentum": 0}])
def test_an_unused_nesterov_makes_no_other_run(settings):
    assert draft(Config(nesterov=True, **settings)).key == draft(Config(**settings)).key


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"alpha": float("nan")}, "--alpha must be positive"),
        ({"epochs": 2.5}, "--epochs must be a whole number"),
        ({"hidden_weight": -1}, "--hidden-weight must be finite and at least 0"),
        ({"optimizer": "adam"}, "--optimizer must be one of sgd, sutskever, adamw"),
    ],
)
def test_a_config_refuses_a_wrong_type_or_range(settings, cause):
    with pytest.raises(InputError, match=cause):
        Config(**settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "vgg"}, "one of vanilla, vgg16, resnet9"),
        ({"objective": "gce", "doubt": 0.1}, "cannot act on GCE"),
    ],
)
def test_a_wrong_name_or_a_clash_is_refused_by_all_that_use_the_config(settings, cause, tmp_path):
    config = Config(**settings)
    for use in (
        lambda: train(config, tmp_path),
        lambda: build_model(config, (4,), 3),
        lambda: grid(**settings),
    ):
        with pytest.raises(InputError, match=cause):
            use()
    assert not any(tmp_path.iterdir())


def test_two_replacements_of_the_loss_are_refused(tmp_path):
    with pytest.raises(InputError, match="give one of them"):
        train(Config(label_smoothing=0.1, focal_gamma=2), tmp_path)
