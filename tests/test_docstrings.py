"""Every public name says what it takes and gives, and has an example that runs."""

import doctest
import inspect

import pytest
from matplotlib import pyplot

import featurelung as fl
from featurelung._docstrings import entries, sections

PUBLIC = {name: getattr(fl, name) for name in fl.__all__ if name != "recipes"} | {
    f"recipes.{name}": recipe
    for name, recipe in inspect.getmembers(fl.recipes, inspect.isfunction)
    if recipe.__module__ == fl.recipes.__name__ and not name.startswith("_")
}
# These are returned, never built, and list attributes instead.
RESULTS = ("Evaluation", "Explanation", "FeatureMaps", "Formula", "LoadedImage", "Teaching")


@pytest.mark.parametrize("name", [name for name in PUBLIC if not name.endswith("Warning")])
def test_every_parameter_and_result_is_described(name):
    parts, signature = sections(PUBLIC[name].__doc__), inspect.signature(PUBLIC[name])
    described = entries(parts.get("Parameters", ""))
    if name not in RESULTS:
        assert set(described) == set(signature.parameters)
    assert [parameter for parameter, entry in described.items() if "\n" not in entry] == []
    assert "See Also" in parts
    for parameter, entry in described.items():
        head, default = entry.partition("\n")[0], signature.parameters[parameter].default
        is_shared = "," in head.partition(" :")[0]
        assert default in (inspect.Parameter.empty, None) or is_shared or "default" in head, head
    if inspect.isfunction(PUBLIC[name]):
        assert "Returns" in parts or signature.return_annotation == "None"
    elif hasattr(PUBLIC[name], "fit") and not issubclass(PUBLIC[name], fl.ImageStep):
        assert "Attributes" in parts


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    if "[torch]" in PUBLIC[name].__doc__:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    examples = sections(PUBLIC[name].__doc__).get("Examples", "")
    test = doctest.DocTestParser().get_doctest(examples, {}, name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    pyplot.close("all")
    assert results.attempted > 0
    assert results.failed == 0


def test_inherited_parameters_are_filled_in_once():
    described = sections(fl.GLRLMFeatures.__doc__)["Parameters"]
    assert described.count("n_levels : int") == described.count("on_empty :") == 1
