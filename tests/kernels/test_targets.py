"""The choice of an instruction set, and code for each."""

import platform

import numpy as np
import pytest
from running import python

from nearkin.kernels.runtime import targets
from nearkin.kernels.runtime.targets import TARGETS, choose_target, runnable_targets


@pytest.fixture
def pretend(monkeypatch):
    def pretend(triple, *names, cap=""):
        features = dict.fromkeys(set().union(*(TARGETS[name].features for name in names)), True)
        monkeypatch.setattr(targets.binding, "get_process_triple", lambda: triple)
        monkeypatch.setattr(targets.binding, "get_host_cpu_features", lambda: features)
        monkeypatch.setenv("NEARKIN_CPU", cap)

    return pretend


@pytest.mark.parametrize(
    ("host", "cap", "installed", "chosen"),
    [
        ("x86-64-v4-vnni", "", "", "x86-64-v4-vnni"),
        ("x86-64-v4-vnni", "x86-64-v4", "", "x86-64-v4"),
        ("x86-64-v4-vnni", "x86-64-v3-vnni", "", "x86-64-v3"),
        ("x86-64-v3-vnni", "x86-64-v3", "", "x86-64-v3"),
        ("x86-64-v3", "x86-64-v4", "", "x86-64-v3"),
        ("x86-64-v4", "", "x86-64 x86-64-v3", "x86-64-v3"),
        ("x86-64-v3", "", "x86-64-v4", "x86-64-v3"),
        ("x86-64-v2", "", "x86-64 x86-64-v3", "x86-64"),
    ],
)
def test_the_fastest_target_that_runs_is_allowed_and_preferably_installed(
    pretend, host, cap, installed, chosen
):
    pretend("x86_64-unknown-linux-gnu", host, cap=cap)
    assert choose_target(installed.split()).name == chosen


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin24.0.0"])
@pytest.mark.parametrize("where", ["baseline", "found", "not found"])
def test_arm_takes_the_dot_product_where_numpy_has_seen_it(pretend, monkeypatch, triple, where):
    pretend(triple)
    monkeypatch.setattr(np, "show_config", lambda _: {"SIMD Extensions": {where: ["ASIMDDP"]}})
    assert choose_target([]).name == ("arm64" if where == "not found" else "arm64-dotprod")
    pretend(triple, cap="arm64")
    assert runnable_targets() == [TARGETS["arm64"]]


def test_other_architectures_have_one_target(pretend):
    pretend("riscv64-unknown-linux-gnu")
    assert choose_target([]) == (platform.machine(), "riscv64", "generic", frozenset())


def test_an_unknown_cap_is_named(pretend):
    pretend("x86_64-unknown-linux-gnu", "x86-64-v3", cap="avx2")
    with pytest.raises(ValueError, match=r"NEARKIN_CPU must be one of x86-64, .*; got 'avx2'"):
        choose_target([])


@pytest.mark.parametrize("target", [each.name for each in runnable_targets()])
def test_each_runnable_target_is_exact(target):
    code = """
        from inspecting import backend_of
        from nearkin.kernels.registry import processor
        X, Q = rng.normal(size=(20_000, 21)), np.r_[rng.normal(size=(8, 21)), [[1e9] * 21]]
        for metric, algorithm in ("l2", "kd_tree"), ("l2", "brute"), ("l1", "brute"):
            index = nearkin.Index(X, metric, algorithm)
            scan = {"l2": "cascade", "l1": "quantized"}[metric]
            assert algorithm != "brute" or backend_of(index).engine.name == scan
            name = {"l2": "euclidean", "l1": "manhattan"}[metric]
            oracle.assert_nearest(index.query(Q, 20), oracle.ranked(X, Q, name))
        print(processor().name)
    """
    assert python(code, NEARKIN_CPU=target) == target
