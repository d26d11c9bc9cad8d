"""A folder's test table, held against its training table."""

import numpy as np
import pandas as pd
import pytest

from mpjax import data
from mpjax.errors import InputError


def load_both(folder, train, test):
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    return data.load(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"student_id": [f"P{number:04}" for number in range(100)]}, "shares 100 values of 'student_id'"),
        ({"hours_per_week": [-999, 40, 41, 38, 35] * 20}, "'hours_per_week' has numbers from -999"),
        ({"veneer": ["stone", None] * 50}, "gaps where training had 'None'"),
    ],
)
def test_a_test_table_that_leaks_or_is_recorded_otherwise_is_refused(tmp_path, change, cause):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"student_id": [f"P{number:04}" for number in range(300)]})
    rows["hours_per_week"], rows["veneer"] = rng.normal(40, 5, 300), rng.choice(["stone", "None"], 300)
    rows["label"] = rng.integers(2, size=300)
    assert load_both(tmp_path, rows[:200], rows[200:]).test is not None
    with pytest.raises(InputError, match=cause):
        load_both(tmp_path, rows[:200], rows[200:].assign(**change))
