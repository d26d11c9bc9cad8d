"""The limit holds however the two samples were recorded. A forest stands in for the network: it sees more."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.ensemble import ExtraTreesClassifier

from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.shares import limit

SHARE = 0.4


@pytest.fixture(autouse=True)
def forest(monkeypatch):
    def learn(pair, partition, recipe):
        def flat(inputs):
            return np.nan_to_num(inputs.reshape(len(inputs), -1).astype(float), nan=-1e6)

        parts = [inputs[parts < limit.LIMIT] for inputs, parts in zip(pair[:2], partition, strict=True)]
        trees = ExtraTreesClassifier(15, min_samples_leaf=5, random_state=0)
        trees.fit(flat(np.concatenate(parts)), np.repeat([1, 0], list(map(len, parts))))
        return lambda inputs: trees.predict_proba(flat(inputs))[:, 1]

    monkeypatch.setattr(limit, "_learn_score", learn)


def samples(share=SHARE, seed=0):
    """Only `marker` tells a case. The population has exactly this share of them."""
    rng = np.random.default_rng(seed)

    def draw(is_case):
        count = len(is_case)
        frame = pd.DataFrame({"marker": rng.normal(5 * is_case), "density": rng.normal(0.9967, 0.002, count)})
        frame["acid"], frame["salary"] = rng.normal(0.5, 0.2, count), rng.lognormal(10.8, 0.4, count).round()
        frame["years"], frame["sex"] = (
            rng.integers(18, 80, count),
            rng.choice(["male", "female", "?!"], count),
        )
        frame["bay"] = rng.choice(["North Bay", "South", "East", "West", "Hills"], count)
        return frame.assign(children=rng.choice(["0", "1", "2", "3+"], count))

    return draw(np.ones(1000)), draw(rng.permutation(3000) < share * 3000)


def with_gaps(frame, share):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < share)


CHANGES = {
    "nothing": lambda x: x,
    "order and case": lambda x: x.iloc[:, ::-1].rename(columns=str.upper),
    "two decimals": lambda x: x.round(2),
    "one decimal": lambda x: x.round(1),
    "cut off": lambda x: x.assign(density=np.floor(1000 * x["density"]) / 1000),
    "two digits": lambda x: x.assign(salary=[float(f"{each:.1g}") for each in x["salary"]]),
    "bands": lambda x: x.assign(years=x["years"] // 5 * 5),
    "float32": lambda x: x.astype({"marker": "float32", "acid": "float32"}),
    "letters": lambda x: x.replace({"male": "M", "female": "F"}),
    "one word": lambda x: x.replace({"North Bay": "N. Bay"}),
    "decimal codes": lambda x: x.replace({"children": {"0": "0.0", "1": "1.0", "2": "2.0"}}),
    "gaps": lambda x: with_gaps(x, 0.05),
    "gaps as a code": lambda x: x.assign(acid=with_gaps(x["acid"], 0.3).fillna(-999)),
    "thousands": lambda x: x.assign(salary=x["salary"] / 1000),
    "other unit": lambda x: x.assign(acid=2.54 * x["acid"] + 1),
    "gaps as the mean": lambda x: x.assign(acid=with_gaps(x["acid"], 0.08).fillna(0.5)),
    "its own columns": lambda x: x.assign(site="registry", serial=range(len(x))),
}


@pytest.mark.parametrize("side", [0, 1], ids=["known", "population"])
@pytest.mark.parametrize("change", CHANGES)
def test_the_limit_holds_and_stays_of_use(change, side):
    pair = list(samples())
    pair[side] = CHANGES[change](pair[side])
    found = limit.bound(*pair)
    assert SHARE <= found.upper < 0.55 and found.columns[0].lower() == "marker"
    if change in ("nothing", "order and case", "decimal codes"):
        assert len(found.notes) == 1 and "left out" not in found.notes[0]


@pytest.mark.parametrize("side", [0, 1], ids=["known", "population"])
def test_whole_numbers_that_are_rounded_to_three_values_are_no_signal(side):
    rng = np.random.default_rng(1)
    pair = [frame.assign(count=rng.integers(16, size=len(frame))) for frame in samples()]
    pair[side] = pair[side].round({"count": -1})
    found = limit.bound(*pair)
    assert SHARE <= found.upper < 0.55 and "'count' as one sample records it far more" in found.notes[0]


def test_known_cases_that_take_only_some_values_are_the_signal():
    known, whole = samples(share=0.1)
    for frame in (known, whole):
        is_case = frame.pop("marker") > 2.5 if frame is whole else frame.pop("marker") > -9
        frame["fever"], frame["ward"] = is_case.astype(int), frame["bay"].where(~is_case, "South")
    found = limit.bound(known, whole)
    assert 0.1 <= found.upper < 0.14 and "fever" in found.columns and "left out" not in found.notes[0]


def test_a_column_that_marks_the_known_copies_is_left_out():
    _, whole = samples()
    whole["listed"] = ((whole["marker"] > 2.5) & (whole.index % 2 == 0)).astype(int)
    assert limit.bound(whole[whole["listed"] == 1], whole).upper >= SHARE


@pytest.mark.parametrize("form", ["arrays", "column"])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
        lambda x: x / 2,
        lambda x: (x - x.mean(0)) / x.std(0),
    ],
    ids=["normalised", "halved", "standardised"],
)
def test_vectors_on_another_scale_are_refused(change, form):
    rng = np.random.default_rng(0)
    known, whole = (
        change(rng.normal(0.3, 1, (500, 40))),
        rng.normal(0.3 * (np.arange(2000) < 200)[:, None], 1, (2000, 40)),
    )
    if form == "column":
        known, whole = (
            pd.DataFrame({"v": list(each), "x": rng.normal(size=len(each))}) for each in (known, whole)
        )
    with pytest.raises(InputError, match=r"normalised|length|standardised"):
        limit.bound(known, whole)


@pytest.mark.parametrize("where", ["both", "known"])
def test_a_patients_rows_count_once(where):
    rng = np.random.default_rng(0)

    def visits(count, first):
        rows = np.repeat(rng.normal(size=(count, 4)), 8, axis=0) + rng.normal(0, 0.01, (8 * count, 4))
        return pd.DataFrame(rows).assign(patient_id=first + np.arange(8 * count) // 8)

    known, whole = visits(100, 0), visits(300, 100)
    if where == "known":
        whole = whole[::8].drop(columns="patient_id")
    assert limit.bound(known, whole).upper == 1
    if where == "both":
        known, whole = (each.rename(columns={"patient_id": "who"}) for each in (known, whole))
        with pytest.raises(InputError, match="--group 'who'"):
            limit.bound(known, whole)
        assert limit.bound(known, whole, group="who").upper == 1


@pytest.mark.parametrize(
    ("side", "mode", "suffix"), [(16, "RGB", "png"), (64, "RGB", "png"), (32, "L", "png"), (32, "RGB", "jpg")]
)
def test_images_from_other_sources_are_coarsened_alike(side, mode, suffix, tmp_path):
    """Both samples are drawn alike, so any limit below 1 is wrong."""
    rng = np.random.default_rng(0)
    for name, count in [("known", 150), ("all", 300)]:
        (tmp_path / name).mkdir()
        for index in range(count):
            coarse = Image.fromarray(rng.integers(40, 216, (4, 4, 3), np.uint8)).resize((64, 64))
            image = Image.fromarray(
                np.uint8(np.asarray(coarse) + rng.normal(0, 8, (64, 64, 3)).clip(-15, 15))
            )
            if name == "known":
                image.resize((side, side)).convert(mode).save(tmp_path / name / f"{index}.{suffix}")
            else:
                image.resize((32, 32)).save(tmp_path / name / f"{index}.png")
    assert limit.bound(tmp_path / "known", tmp_path / "all", image_size=32).upper == 1


def test_the_command_says_what_the_limit_rests_on(tmp_path, capsys):
    known, whole = samples()
    known.to_csv(tmp_path / "known.csv", index=False)
    whole.to_csv(tmp_path / "all.csv", index=False)
    command = ["bound", "--event", str(tmp_path / "known.csv"), "--population", str(tmp_path / "all.csv")]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert all(
        part in printed for part in ("largest share that fits", "1,000 known", "3,000", "0.", "'marker'")
    )
    assert main([*command, "--ignore", "marker"]) == 0 and "fits" not in capsys.readouterr().out
    assert main([*command, "--ignore", "marker", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["upper"], found["estimate"], found["auc"]) == (1, None, pytest.approx(0.5, abs=0.04))
