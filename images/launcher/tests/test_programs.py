"""What a cell gets when a program reads it: every form of a value, and an env of its own."""

import pytest

JSON = "application/json"
COLUMNS = "application/vnd.kernelboxd.columns+json"


def forms(kernel, code, all_forms=True):
    cell = kernel.run(f"import numpy as np, pandas as pd\n{code}", more={"all_forms": all_forms})
    (data,) = [m["content"]["data"] for m in cell.messages if m["msg_type"] == "execute_result"]
    assert data.pop("text/plain")
    return data


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("{'a': (1, None), 2: np.int64(3)}", {JSON: {"a": [1, None], "2": 3}}),
        ("[np.arange(2)]", {JSON: [[0, 1]]}),
        ("[float('nan')]", {}),
        ("[object()]", {}),
        ("loop = []; loop.append(loop); loop", {}),
        ("['x' * 1000] * 1100", {}),
    ],
)
def test_json(kernel, code, expected):
    assert forms(kernel, code) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("pd.DataFrame({'a': [0.1, None], 1: [1, 2]})", {"a": [0.1, None], "1": [1, 2]}),
        (
            "pd.DataFrame({'t': pd.to_datetime(['2020-01-02', None])})",
            {"t": ["2020-01-02T00:00:00", None]},
        ),
        ("pd.DataFrame({'z': [1j]})", {"z": ["1j"]}),
        ("pd.DataFrame([[1, 2]], columns=['a', 'a'])", None),
        ("pd.DataFrame({'a': range(600_000)})", None),
    ],
)
def test_columns(kernel, code, expected):
    data = forms(kernel, code)
    assert "<table" in data["text/html"]
    assert data.get(COLUMNS) == expected


def test_a_model_gets_the_text_alone(kernel):
    assert forms(kernel, "[1]", all_forms=False) == {}
    assert forms(kernel, "pd.DataFrame({'a': [1]})", all_forms=False) == {}


def test_an_env_ends_with_its_cell_unless_the_cell_sets_it(kernel):
    kernel.run("os.environ['OLD'] = 'old'")
    env = {"OLD": "a", "NEW": "b", "SET": "c", "BAD=": "d", "NUMBER": 1}
    read = "[os.environ.get(name) for name in ('OLD', 'NEW', 'SET')]"
    assert kernel.run(read, more={"env": env}).result == "['a', 'b', 'c']"
    kernel.run("os.environ['SET'] = 'own'; 1 / 0", more={"env": env})
    assert kernel.run(read).result == "['old', None, 'own']"
    kernel.run("del os.environ['OLD'], os.environ['SET']")
