"""Write api.md from the docstrings: ``python docs/make_api.py``."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
MODULES = ("skwlra", "skwlra.model_selection", "skwlra.datasets", "skwlra.plotting")
PREFACE = """# API reference

<!-- Generated from the docstrings by `python docs/make_api.py`. Edit those, not this page. -->

`help(name)` shows the same text, with examples. The estimators also have scikit-learn's own
methods, such as `get_params`, `set_output` and `get_feature_names_out`."""

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
_FIELD_SECTIONS = {"Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns", "See Also"}
_FIRST = [
    f"skwlra.{name}"
    for name in ("RiemannianWLRA", "RiemannianWLRACV", "BayesianWLRA", "WLRAImputer")
]
_WIDTH = 100


def public_objects() -> dict[str, Any]:
    """Every public class and function, by its full name, with the estimators first."""
    modules = map(importlib.import_module, MODULES)
    objects = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in module.__all__
    }
    return {path: objects[path] for path in _FIRST} | objects


def own_methods(cls: type) -> dict[str, Any]:
    """The public methods that skwlra defines, inherited ones included, with `fit` first."""
    methods = {}
    for name in sorted(dir(cls), key=lambda name: (name != "fit", name)):
        # scikit-learn attaches its set_*_request descriptors to our classes.
        if name.startswith("_") or name.endswith("_request"):
            continue
        member = inspect.unwrap(getattr(cls, name))
        if inspect.isfunction(member) and member.__module__.startswith("skwlra."):
            methods[name] = member
    return methods


def sections(obj: Any) -> dict[str, str]:
    """A numpydoc docstring's sections by title. The text above the first has the title ""."""
    parts = ["", *_HEADING.split(inspect.cleandoc(obj.__doc__ or ""))]
    return {title: text.strip("\n") for title, text in zip(parts[::2], parts[1::2], strict=True)}


def fields(text: str) -> Iterator[tuple[str, str, str]]:
    """The name, the type and the description of each item in a section."""
    for item in re.split(r"\n(?=\S)", text) if text else ():
        head, _, description = item.partition("\n")
        name, _, kind = head.partition(" : ")
        yield name, kind, textwrap.dedent(description).strip("\n")


def parameters(obj: Any) -> list[inspect.Parameter]:
    """What a caller passes, without annotations, whose text depends on library versions."""
    if inspect.isclass(obj) and issubclass(obj, Warning):
        return []
    found = inspect.signature(obj).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self"]


def _signature(name: str, obj: Any) -> str:
    arguments = str(inspect.Signature(parameters(obj)))
    arguments = re.sub(r"<class '([\w.]+)'>", r"\1", arguments).replace("'", '"')
    call = textwrap.fill(name + arguments, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return f"```python\n{call}\n```"


def _markdown(text: str) -> str:
    """Convert the little reStructuredText that the docstrings use."""
    text = re.sub(r"^\.\. (\[\d+\])", r"\1", text, flags=re.MULTILINE)
    text = re.sub(r"(\[\d+\])_", r"\1", text)
    return re.sub(r"::$", ":", text, flags=re.MULTILINE).replace("``", "`")


def _list(text: str) -> str:
    items = []
    for name, kind, description in fields(text):
        item = ", ".join(f"`{each}`" for each in name.split(", "))
        item += f" ({kind})" if kind and description else f": {kind}" if kind else ""
        if re.match(r"\w+(, \w+)* : ", description):  # the keys of a Bunch
            item += ":\n" + _list(description)
        elif description:
            item += ":\n" + description
        items.append("- " + textwrap.indent(item, "  ").lstrip())
    return "\n".join(items)


def _describe(name: str, obj: Any) -> Iterator[str]:
    if not (inspect.isclass(obj) and issubclass(obj, Warning)):
        yield _signature(name, obj)
    for title, text in sections(obj).items():
        if title == "Examples":  # they run as doctests where they stand
            continue
        if title:
            yield f"**{title}**"
        yield _markdown(_list(text) if title in _FIELD_SECTIONS else text)


def _link(name: str) -> str:
    return f"[`{name}`](#{name.replace('.', '').lower()})"


def _index(objects: dict[str, Any]) -> str:
    rows = ["| Name | Module | Purpose |", "|---|---|---|"]
    for path, obj in objects.items():
        module, _, name = path.rpartition(".")
        summary = _markdown(sections(obj)[""]).partition("\n\n")[0].replace("\n", " ")
        rows.append(f"| {_link(name)} | `{module}` | {summary} |")
    return "\n".join(rows)


def render() -> str:
    """The text of the page. A method that several classes share is described once."""
    objects = public_objects()
    blocks = [PREFACE, _index(objects)]
    described: dict[Any, str] = {}
    for path, obj in objects.items():
        name = path.rpartition(".")[2]
        blocks += [f"## `{name}`", *_describe(path, obj)]
        methods = own_methods(obj) if inspect.isclass(obj) else {}
        if shared := [_link(described[each]) for each in methods.values() if each in described]:
            blocks += ["**Shared methods**", "\n".join(f"- {link}" for link in shared)]
        for method_name, method in methods.items():
            if method not in described:
                described[method] = f"{name}.{method_name}"
                blocks += [f"### `{described[method]}`", *_describe(method_name, method)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
