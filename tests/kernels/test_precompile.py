"""What is compiled ahead is all that ordinary work needs."""

import json
import sys

import pytest
from running import python

from nearkin.cli import run

WITHOUT_NUMBA = """
    import sys
    sys.modules["numba"] = None  # so that importing it fails
"""


@pytest.fixture(scope="module")
def ahead(tmp_path_factory):
    """The settings of a process whose cache `nearkin compile` has filled."""
    settings = {"NEARKIN_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    command = ["compile", "l2", "cos", "l1", "inner_product", "jaccard", "function"]
    code = f"from nearkin.cli import run; run({command})"
    assert "kernels are ready" in python(code, **settings)
    return settings


def test_no_search_or_table_model_then_needs_the_compiler(ahead):
    """These are one test, so that only one worker compiles for it."""
    searches = """
    import itertools, pickle
    from scipy import sparse
    shapes = (40, 1), (3000, 40), (40_000, 3)
    forms = np.float32, np.float64, np.int8, np.asfortranarray, sparse.csr_array
    metrics = "l2", "cosine", "l1", "inner_product"
    algorithms = "auto", "kd_tree", "ball_tree", "brute"
    for shape, form, metric, algorithm in itertools.product(shapes, forms, metrics, algorithms):
        X = form(rng.normal(size=shape).round(shape[1] // 20))
        index = nearkin.Index(X, metric, algorithm)
        index.query(X[:2500], 20, max_distance=0.5)
        index.query(X[:9] * 100, 3, allowed=np.arange(shape[0]) % 3 == 0)
        index.query_radius(X[:30], 0.1)
        index.add(X[:2])
        index.query(X[:1], 1)
        index.remove([0, 1])
        pickle.loads(pickle.dumps(index)).query(X[:1], 1)
    for form in np.asarray, sparse.csr_array:
        nearkin.Index(form(np.eye(900, dtype=bool)), "tanimoto").query(None, 2, allowed=[3, 4])
    nearkin.Index(np.eye(9), lambda a, b: abs(a - b).sum(), "ball_tree").query(None, 2)
    nearkin.Index(np.eye(9), metric_params={"w": np.arange(9)}).query(None, 2)
    print(sorted({"joblib", "sklearn", "pandas"} & set(sys.modules)))
    """
    assert python(WITHOUT_NUMBA + searches, **ahead) == "[]"
    models = """
    from nearkin.cli import run
    table = nearkin.read_table("examples/penguins.csv").dropna()
    nearkin.Regressor().fit(table.iloc[:, :5], table.iloc[:, 5]).explain(table.iloc[:2, :5])
    nearkin.Imputer().fit_transform(table.mask(rng.random(table.shape) < 0.1))
    nearkin.OutlierDetector().fit(table), nearkin.Lookalikes().fit(table)
    print(run(["evaluate", "examples/penguins.csv", "--target", "species"]))
    """
    assert python(WITHOUT_NUMBA + models, **ahead).endswith("\n0")


def test_a_dense_search_imports_nothing_slow_once_it_has_started():
    """A late import also holds a lock that a fork on another thread would inherit."""
    code = """
        import sys
        X = rng.normal(size=(5000, 6))
        index = nearkin.Index(X, metric_params={"w": np.arange(6)})
        index.add(X[:5]), index.remove([1, 2]), index.query(X, 1, allowed=[4, 3, 4])
        index.query(None, 3), index.query_radius(X, 0.1)
        print(sorted({"joblib", "numba", "numpy.ma", "scipy"} & set(sys.modules)))
    """
    prelude = "import sys, numpy as np, nearkin; rng = np.random.default_rng(0)\n"
    assert [python(code, prelude=prelude) for _ in range(2)][1] == "[]"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the header of an ELF file")
def test_every_kernel_emits_for_arm64():
    code = """
        import json
        from nearkin import precompile
        from nearkin.kernels.registry import KERNELS, Request
        from nearkin.kernels.runtime.targets import TARGETS
        metrics = [*nearkin.search.METRICS, precompile.ANY_FUNCTION]
        variants = precompile.find_variants(metrics, np.float32)
        machines = {name: [] for name in KERNELS}
        for name, signature in variants:
            for target in "arm64", "arm64-dotprod":
                code = Request(KERNELS[name], signature, TARGETS[target]).code()
                machines[name].append(int.from_bytes(code[18:20], "little"))
                if name.endswith("filter_tile"):  # these bits of an instruction spell `sdot`
                    text = np.frombuffer(code[: len(code) & -4], "<u4")
                    sdots = (text & 0xFFE0FC00 == 0x4E809400) | (text & 0xFFC0F400 == 0x4F80E000)
                    assert (sdots.sum() >= 24) == (target == "arm64-dotprod")
        print(json.dumps(machines))
    """
    machines = json.loads(python(code))
    assert len(machines) > 20
    assert [name for name, each in machines.items() if set(each) != {183}] == []  # EM_AARCH64


def test_the_command_names_what_is_wrong(tmp_path, monkeypatch, capsys):
    assert run(["compile", "manhatan"]) == 1
    assert "Did you mean 'manhattan'?" in capsys.readouterr().err
    (tmp_path / "file").touch()
    monkeypatch.setenv("NEARKIN_CACHE_DIR", str(tmp_path / "file/cache"))
    assert run(["compile"]) == 1
    assert "file/cache: Not a directory" in capsys.readouterr().err
