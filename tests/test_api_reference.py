import doctest
import inspect
import pkgutil
import re
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest

import skwlra

api = SimpleNamespace(**run_path(str(Path(__file__).parents[1] / "docs" / "make_api.py")))
OBJECTS = api.public_objects()
METHODS = {
    f"{path}.{name}": method
    for path, obj in OBJECTS.items()
    if inspect.isclass(obj)
    for name, method in api.own_methods(obj).items()
}


def documented(obj, title):
    items = api.fields(api.sections(obj).get(title, ""))
    return [name for names, _, _ in items for name in names.split(", ")]


def test_the_page_is_up_to_date():
    is_current = api.PAGE.read_text(encoding="utf-8") == api.render()
    assert is_current, "docs/api.md is stale. Run: python docs/make_api.py"


def test_every_public_module_is_covered():
    names = [module.name for module in pkgutil.iter_modules(skwlra.__path__)]
    public = {f"skwlra.{name}" for name in names if not name.startswith("_")}
    assert set(api.MODULES) == {"skwlra", *public}


def test_our_methods_are_found_behind_scikit_learns_wrappers():
    methods = set(api.own_methods(skwlra.RiemannianWLRA))
    assert {"fit", "partial_fit", "transform", "fit_transform", "score"} <= methods
    assert not methods & {"get_params", "set_output", "set_fit_request"}


def test_the_page_repeats_no_doctest():
    assert not doctest.DocTestParser().get_examples(api.render())


def test_every_link_has_its_heading():
    page = api.render()
    headings = re.findall(r"^#+ `(.+)`$", page, re.MULTILINE)
    anchors = {heading.replace(".", "").lower() for heading in headings}
    assert len(anchors) == len(headings)
    assert set(re.findall(r"\]\(#(\w+)\)", page)) <= anchors


@pytest.mark.parametrize("path", OBJECTS)
def test_every_public_object_has_an_example(path):
    assert ">>>" in api.sections(OBJECTS[path]).get("Examples", "")


@pytest.mark.parametrize("path", OBJECTS | METHODS)
def test_exactly_the_parameters_are_documented(path):
    obj = (OBJECTS | METHODS)[path]
    assert api.sections(obj)[""], "There is no summary."
    # A dataclass that users only receive lists its fields as attributes.
    is_record = hasattr(obj, "__dataclass_fields__")
    names = documented(obj, "Attributes" if is_record else "Parameters")
    assert sorted(names) == sorted(parameter.name for parameter in api.parameters(obj))
