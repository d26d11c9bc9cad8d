"""The limit holds however the two samples were recorded. A forest stands in for the network: it sees more."""

import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.preprocessing import minmax_scale, normalize, scale

from mpjax.cli import main
from mpjax.data.dataset import Request, Sample
from mpjax.errors import InputError
from mpjax.shares import coarsening, limit, pairs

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


def coarsened(known, whole, **options):
    pair = pairs.read_pair(known, whole, Request(labelled=False, **options))
    return coarsening.coarsened(pair, trusts_columns="features" in options)


def left_out(known, whole, **options):
    return [column.name for column in coarsened(known, whole, **options).schema.columns if column.reason]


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


def test_a_ceiling_that_only_others_reach_is_the_signal():
    known, whole = samples()
    whole["years"] = whole["years"].where(whole["marker"] > 0, 80)
    assert left_out(known, whole) == []


def test_a_range_that_only_others_reach_is_no_code_for_the_known_cases_gaps():
    known, whole = samples()
    whole["years"] += 40 * (whole["marker"] < 2.5)
    assert left_out(with_gaps(known, 0.05), whole) == []


def test_numbers_that_a_population_with_few_cases_lacks_by_chance_are_the_signal():
    rng = np.random.default_rng(0)
    known = rng.integers(20, 50, (1000, 1))
    whole = np.concatenate([np.tile(np.arange(21, 50), 2), rng.integers(20, size=2942)])[:, None]
    assert left_out(known, whole) == []


def test_gaps_of_the_others_only_do_not_lower_the_limit():
    known, whole = samples()
    rng = np.random.default_rng(1)
    for name in ("sex", "bay", "children"):
        whole[name] = whole[name].mask((whole["marker"] < 2.5) & (rng.random(3000) < 0.14))
    found = limit.bound(known, whole)
    assert SHARE <= found.upper < 0.55 and "gaps differ" in found.notes[-1]


def coded(values, code):
    return pd.Series(values, dtype=object).mask(np.random.default_rng(1).random(len(values)) < 0.06, code)


DRAWS = {
    "per cent": lambda rng, n: (100 * rng.beta(1.2, 2, n)).round(),
    "salary": lambda rng, n: rng.lognormal(10.6, 0.35, n).round(-3) * (rng.random(n) > 0.03),
    "level": lambda rng, n: rng.lognormal(1, 1, n).round(1),
    "grade": lambda rng, n: rng.choice(5, n, p=[0.3, 0.3, 0.2, 0.12, 0.08]),
    "word": lambda rng, n: rng.choice(["up", "down"], n),
    "normal": lambda rng, n: rng.normal(size=n),
}
RECORDINGS = {  # the column, and how the known cases and the population record it
    "fraction": ("per cent", lambda x: x / 100, np.array),
    "fraction in the population": ("per cent", np.array, lambda x: x / 100),
    "thousands": ("salary", lambda x: x / 1000, np.array),
    "decilitres": ("level", lambda x: x / 10, np.array),
    "counted from 1": ("grade", lambda x: x + 1, np.array),
    "-999 for blanks": ("grade", lambda x: coded(x, None), lambda x: coded(x, -999)),
    "9 for blanks": ("grade", lambda x: coded(x, None), lambda x: coded(x, 9)),
    "-999 alone": ("grade", np.array, lambda x: coded(x, -999)),
    "-999 among the known": ("per cent", lambda x: coded(x, -999), np.array),
    "a word for blanks": ("word", lambda x: coded(x, None), lambda x: coded(x, "unknown")),
    "each from 0 to 1": ("normal", minmax_scale, minmax_scale),
    "each standardised": ("normal", scale, scale),
}


@pytest.mark.parametrize("recording", RECORDINGS)
def test_a_column_that_is_recorded_otherwise_is_left_out_even_if_named(recording):
    kind, record_known, record_whole = RECORDINGS[recording]
    rng = np.random.default_rng(0)
    known, whole = (each[["marker"]].assign(x=DRAWS[kind](rng, len(each))) for each in samples())
    assert left_out(known, whole) == []
    known["x"], whole["x"] = record_known(known["x"]), record_whole(whole["x"])
    assert left_out(known, whole, features=["marker", "x"]) == ["x"]


@pytest.mark.parametrize(
    ("name", "words", "copied"),
    [("site", ["registry", "lab"], 600), ("site", ["registry"], 480), ("confirmed_case", [1], 0)],
)
def test_a_column_that_marks_the_known_is_left_out_unless_named(name, words, copied):
    known, whole = samples()
    whole = whole.sort_values("marker", ascending=False)
    whole[name] = [*np.resize(words, 600), *[0 if words == [1] else "survey"] * 2400]
    known = whole[:copied] if copied else known.assign(**{name: words[0]})
    if copied:  # Only the other columns are alike, since these known cases are the severest.
        known, whole = (each.drop(columns="marker") for each in (known, whole))
    assert left_out(known, whole) == [name] and left_out(known, whole, features=[name, "acid"]) == []


def test_a_symptom_is_evidence_though_half_of_those_who_have_it_are_known():
    _, whole = samples()
    whole["fever"] = (whole["marker"] > 2.5).astype(int)
    assert left_out(whole[whole["fever"] == 1][::2], whole) == []


def test_a_column_that_marks_the_known_copies_is_left_out():
    _, whole = samples()
    whole["listed"] = ((whole["marker"] > 2.5) & (whole.index % 2 == 0)).astype(int)
    assert limit.bound(whole[whole["listed"] == 1], whole).upper >= SHARE


FORMS = {
    "arrays": lambda x, age: x,
    "arrays beside age": lambda x, age: np.column_stack([x, age]),
    "column": lambda x, age: pd.DataFrame({"v": list(x), "age": age}),
    "columns": lambda x, age: pd.DataFrame(x).add_prefix("e").assign(age=age, part=age / 90),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "change", [normalize, lambda x: x / 2, minmax_scale, scale], ids=["unit", "halved", "0 to 1", "standard"]
)
def test_vectors_on_another_scale_are_refused_or_left_out(change, form):
    if form == "arrays beside age" and change not in (normalize, minmax_scale, scale):
        pytest.skip("nothing says which of these columns are one vector")
    rng = np.random.default_rng(0)
    known = change(rng.normal(0.3, 1, (500, 40)))
    whole = rng.normal(0.3 * (np.arange(2000) < 200)[:, None], 1, (2000, 40))
    known, whole = (FORMS[form](each, rng.integers(18, 80, len(each))) for each in (known, whole))
    with contextlib.suppress(InputError):
        assert {column.name for column in coarsened(known, whole).columns} <= {"age", "part", "40"}


@pytest.mark.parametrize("lacks_it", [0, 1], ids=["known", "population"])
def test_a_row_takes_the_group_of_its_copy(lacks_it):
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(300, 4)), 10, axis=0) + rng.normal(0, 0.01, (3000, 4))
    whole = pd.DataFrame(rows).assign(patient_id=np.arange(3000) // 10)
    pair = [whole[:400], whole]
    pair[lacks_it] = pair[lacks_it].drop(columns="patient_id")
    known, everyone = limit._with_groups_of_copies(coarsened(*pair)).groups
    assert known.all() and (known == everyone[:400]).all() and limit.bound(*pair).upper > 0.85


def test_arrays_bring_their_groups(monkeypatch):
    groups = np.repeat(np.uint64([1, 2]), 50)
    sample = Sample([""] * 100, np.random.default_rng(0).normal(size=(100, 2)), groups=groups)
    monkeypatch.setattr(pairs.sources, "read_sample", lambda *_: sample)
    assert "too few groups" in limit.bound("known.npz", "all.npz").notes[-1]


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


def noise(folder, sides):
    folder.mkdir()
    rng = np.random.default_rng(len(sides))
    for index, side in enumerate(sides):
        image = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        image.resize((side, side)).save(folder / f"{index}.png")
    return folder


def test_an_array_of_small_grey_images_sets_the_size_and_the_colour(tmp_path):
    known = np.stack([Image.open(x).convert("L") for x in noise(tmp_path / "known", [8] * 40).iterdir()])
    pair = coarsened(known, noise(tmp_path / "all", [64] * 150), image_size=16)
    assert pair.event.shape[1:] == (4, 4, 1) and "colour" in pair.notes[0] and "shrank" in pair.notes[1]


def test_the_same_mix_of_sizes_is_no_difference(tmp_path):
    known, whole = noise(tmp_path / "known", [16, 24] * 20), noise(tmp_path / "all", [16, 24, 24, 16] * 30)
    assert coarsened(known, whole, image_size=16).notes == ()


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


def test_a_mark_is_found_among_rows_that_repeat_by_chance():
    rng = np.random.default_rng(0)
    everyone = pd.DataFrame(rng.integers(2, size=(3000, 8))).add_prefix("q")
    everyone["status"] = everyone["q0"] * (rng.random(3000) < 0.3)
    names = coarsened(everyone[everyone["status"] == 1], everyone).schema.feature_names
    assert "status" not in names and "q0" in names


def test_a_short_vector_whose_elements_are_swapped_is_left_out():
    event, population = samples()
    for frame, centre in [(event, (10, 50)), (population, (50, 10))]:
        frame["place"] = list(np.random.default_rng(len(frame)).normal(centre, size=(len(frame), 2)))
    assert "place[0]" not in coarsened(event, population).schema.feature_names


def test_fractions_of_a_whole_may_be_rounded_in_one_sample():
    soil = pd.DataFrame(np.random.default_rng(0).dirichlet([2, 2, 2], 2000), columns=["clay", "silt", "sand"])
    assert len(coarsened(soil[:500].round(2), soil[500:]).schema.features) == 3
