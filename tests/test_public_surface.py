"""What a release offers, every later one must. Lines are added to public_surface.txt, never cut."""

import inspect
from pathlib import Path

import typer

import passlens
from passlens.app.cli import build

KEPT = Path(__file__).with_name("public_surface.txt")
PRIVATE = {"load on_progress", "Patch declare", "Patch remove_initializers", "Refusal needs_opset"}
NODE_FIELDS = 6
"""The rest of Node's arguments, and all those of the types that passlens returns, are private."""
METHODS = {  # None stands for all.
    "Editor": None,
    "GraphBuilder": None,
    "InferenceSession": None,
    "Model": ["op_counts", "save", "to_proto"],
    "Node": ["input"],
    "Match": ["value"],
}


def arguments(name, function, count=None):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters[:count]):
        if f"{name} {parameter.name}" in PRIVATE:
            continue
        by_name = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        place = "by name" if by_name else f"at {position}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{name} {parameter.name} {place}{default}"


def library():
    for name in passlens.__all__:
        export = getattr(passlens, name)
        if name in ("Match", "Model", "PasslensError", "Step", "Trace", "Verdict"):
            yield name
        else:
            yield from arguments(name, export, NODE_FIELDS if name == "Node" else None)
        if name in METHODS:
            functions = dict(inspect.getmembers(export, inspect.isfunction))
            for method in METHODS[name] or (key for key in functions if key[0] != "_"):
                yield from arguments(f"{name}.{method}", functions[method])


def command_line():
    for name, command in typer.main.get_command(build()).commands.items():
        yield f"passlens {name}"
        for option in (p for p in command.params if p.param_type_name == "option"):
            default = f" = {option.default}" if option.default else ""
            yield from (f"passlens {name} {flag}{default}" for flag in option.opts)


def test_nothing_that_was_offered_is_gone_or_changed():
    assert set(KEPT.read_text("utf-8").splitlines()) - {*library(), *command_line()} == set()


def test_all_that_is_offered_is_recorded():
    assert {*library(), *command_line()} - set(KEPT.read_text("utf-8").splitlines()) == set()
