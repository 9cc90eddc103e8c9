"""Prints the facts of the Python package. It has its own process, into which a sanitizer can be preloaded."""

import dataclasses
import inspect

import mini_infer


def parameters(name, function):
    listed = inspect.signature(function).parameters.values()
    yield f"{name} requires {sum(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in listed)}"
    for position, parameter in enumerate(listed):
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        place = position if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else parameter.kind.description
        yield f"{name} takes {parameter.name}{default} ({place})"


def facts(name, item):
    yield name
    if inspect.isfunction(item):
        yield from parameters(name, item)
    elif hasattr(item, "__total__"):
        yield from (f"{name}[{key}]" for key in item.__annotations__)
    elif inspect.isclass(item) and issubclass(item, Exception):
        yield from (f"{name} derives from {base.__name__}" for base in item.__mro__[1:-3])
    elif inspect.isclass(item):
        special = [] if dataclasses.is_dataclass(item) else ["__init__", "__enter__"]
        yield from (f"{name}.{field}" for field in getattr(item, "__dataclass_fields__", ()))
        for member in [*special, *(member for member in dir(item) if not member.startswith("_"))]:
            yield from facts(f"{name}.{member}", getattr(item, member))


for public in [*mini_infer.__all__, "__version__"]:
    print(*facts(public, getattr(mini_infer, public)), sep="\n")
