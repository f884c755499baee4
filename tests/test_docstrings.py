"""Every public class, function and method has a numpydoc docstring; the main ones, an example.

The examples themselves run as doctests.
"""

import dataclasses
import importlib
import inspect
import pkgutil

import pytest
from numpydoc.validate import validate

MODULES = ["", ".neighbors", ".impute", ".distributed", ".plot", ".explore"]
MAIN_METHODS = {
    *("fit", "partial_fit", "fit_predict", "transform", "fit_transform"),
    *("predict", "predict_proba", "predict_interval", "score_samples", "explain", "audit"),
    *("query", "query_radius", "kneighbors", "radius_neighbors", "add", "remove", "save"),
}
OPTIONAL = {
    "ES01": "an extended summary",
    "SA01": "a See Also section",
    "GL01": "the summary on a line of its own; it follows the quotes here",
}


def public_names():
    """Yield the path of each public thing, and whether it needs an example."""
    for suffix in MODULES:
        module = importlib.import_module(f"nearkin{suffix}")
        for name in module.__all__:
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            yield path, True
            for member in dir(thing) if inspect.isclass(thing) else ():
                if not member.startswith("_") and is_our_method(thing, member):
                    yield f"{path}.{member}", member in MAIN_METHODS


def is_our_method(kind, name):
    member = getattr(kind, name)
    function = member.fget if isinstance(member, property) else member
    module = getattr(function, "__module__", None) or ""
    return inspect.isroutine(function) and module.startswith("nearkin")


@pytest.mark.parametrize(("path", "needs_example"), sorted(public_names()))
def test_docstring_is_numpydoc(path, needs_example):
    excused = {*OPTIONAL, *(() if needs_example else ["EX01"])}
    if dataclasses.is_dataclass(pkgutil.resolve_name(path)):
        excused.add("PR03")  # the order of keyword-only fields, where a base class's come first
    assert [error for error in validate(path)["errors"] if error[0] not in excused] == []
