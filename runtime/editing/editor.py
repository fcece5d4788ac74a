"""Checked, undoable edits to a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from typing import Any, TypeAlias
from warnings import warn

from numpy.typing import ArrayLike

from passlens.runtime.editing.arguments import operands, plain, type_name, type_text, weight
from passlens.runtime.editing.builder import GraphBuilder
from passlens.runtime.editing.checking import is_unchanged
from passlens.runtime.editing.edit import Edit
from passlens.runtime.editing.recipe import read_recipe, write_recipe
from passlens.runtime.editing.references import find_node, node_ref
from passlens.runtime.editing.steps import HistoryEntry, draft, settle, with_notes
from passlens.runtime.editing.trial_run import trial_run
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.naming import Names
from passlens.runtime.graph.type_text import to_shape
from passlens.runtime.passes.trace import Step

Name: TypeAlias = str | Sequence[str]
ShapeLike: TypeAlias = Iterable[int | str | None]


class Editor:
    """Edits a model, and never leaves a broken one.

    Each edit is sorted, resolved, type-checked and, unless `verify` is off, run. The outputs'
    declared types follow it. A refused edit raises PasslensError and changes nothing, and an edit
    that changes nothing is not recorded. In a model that was invalid already, only new problems
    refuse an edit. With no `model`, the editor starts on an empty one.

    A node is given as a `Node`, by its name, or by the name of one of its outputs. Nodes and
    values are found inside subgraphs too; where two subgraphs use one name, give the way to it,
    as in `["my_if", "then_branch", "x"]`.
    """

    def __init__(self, model: Source | None = None, *, verify: bool = True) -> None:
        self.original = GraphBuilder().build() if model is None else load(model)
        self._verify = verify
        self._done: list[HistoryEntry] = []
        self._undone: list[HistoryEntry] = []
        self._staged: list[HistoryEntry] | None = None

    def __copy__(self) -> Editor:
        """An editor with the same history, which goes on by itself."""
        twin = Editor(self.original, verify=self._verify)
        twin._done, twin._undone = list(self._done), list(self._undone)
        twin._staged = None if self._staged is None else list(self._staged)
        return twin

    # History

    @property
    def model(self) -> Model:
        """The model after the edits so far. Staged edits are not in it until they are committed."""
        return self._done[-1].step.after if self._done else self.original

    @property
    def steps(self) -> tuple[Step, ...]:
        """The edits so far, each like a pass's step: `.before`, `.after` and `.rewrites`."""
        return tuple(entry.step for entry in self._done)

    @property
    def undone(self) -> tuple[Step, ...]:
        """The steps that `redo` can bring back, the next one first."""
        return tuple(entry.step for entry in reversed(self._undone))

    @property
    def staged(self) -> tuple[Step, ...] | None:
        """The edits that wait for `commit`, or None when not staging."""
        return None if self._staged is None else tuple(entry.step for entry in self._staged)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What replayed steps did to this model that their recipe may not have meant."""
        return tuple(
            f"Edit {number} comes from a recipe that holds the model's whole text. {warning}"
            for number, entry in enumerate(self._done, 1)
            for warning in entry.warnings
        )

    def undo(self) -> bool:
        """Take back the last step, or the last staged edit. False if there is none."""
        if self._staged is not None:
            return bool(self._staged and self._staged.pop())
        if not self._done:
            return False
        self._undone.append(self._done.pop())
        return True

    def redo(self) -> bool:
        """Make the last undone step again. False if there is none."""
        if self._staged is not None or not self._undone:
            return False
        self._done.append(self._undone.pop())
        return True

    def stage(self) -> AbstractContextManager[None]:
        """Hold back the edits that follow, to check them together and make them one step.

        `with editor.stage():` commits at the end of the block, or discards on any error.
        Otherwise, call `commit` or `discard`.
        """
        if self._staged is not None:
            raise PasslensError("Edits are being staged already. Commit or discard those first.")
        self._staged = []
        return self._staging()

    def commit(self) -> None:
        """Make the staged edits one step. If they are refused they stay staged."""
        if self._staged and not is_unchanged(self.model, self._current):
            self._push(settle(self._staged, run=self._verify))
        self._staged = None

    def discard(self) -> None:
        """Drop the staged edits."""
        self._staged = None

    def recipe(self) -> str:
        """The steps so far as JSON, for `replay` or `passlens edit --recipe`."""
        return write_recipe([entry.edits for entry in self._done])

    def replay(self, recipe: str | bytes | os.PathLike[str]) -> None:
        """Make all the steps of a recipe, or none. Give its JSON, or the path of its file."""
        if self._staged is not None:
            raise PasslensError("Commit or discard the staged edits before replaying a recipe.")
        steps = read_recipe(recipe)
        twin = self._replayed(steps, run=False)
        if self._verify and twin.model is not self.model:
            try:  # One run for the whole recipe, and one for each step only to find the culprit.
                twin._done[-1] = with_notes(twin._done[-1], trial_run(self.model, twin.model))
            except ModelError:
                self._replayed(steps, run=True)
                raise
        for warning in twin.warnings[len(self.warnings) :]:
            warn(warning, stacklevel=2)
        self._done, self._undone = twin._done, twin._undone

    # Nodes

    def set_attributes(self, node: Node | Name, /, **attributes: Any) -> None:
        """Set some of a node's attributes. None removes one."""
        self._edit("set_attributes", node=node, attributes=attributes)

    def set_op(self, node: Node | Name, op: str, /, **attributes: Any) -> None:
        """Change a node's operator. It keeps those of its attributes that `op` has too."""
        self._edit("set_op", node=node, op=op, attributes=attributes)

    def rename_node(self, node: Node | Name, name: str) -> None:
        """Give a node another name. Its outputs keep theirs: see `rename_value`."""
        self._edit("rename_node", node=node, name=name)

    def rewire(self, node: Node | Name, position: int, value: str | None) -> None:
        """Make a node read `value` as its input `position`, from 0. None omits an optional one."""
        self._edit("rewire", node=node, position=position, value=value or "")

    def add_node(
        self,
        op: str,
        /,
        *inputs: Any,
        outputs: str | Sequence[str] = "",
        name: str = "",
        inside: Sequence[str] = (),
        **attributes: Any,
    ) -> str:
        """Add a node, given as to `GraphBuilder.node`, and return its first output.

        `inside` is the way to a subgraph, such as `["my_loop", "body"]`.
        """
        names = outputs or Names(self._current.graph).fresh(str(op).rpartition(".")[2].lower())
        names = [names] if isinstance(names, str) else names
        self._edit(
            "add_node",
            op=op,
            inputs=operands(inputs, op),
            outputs=names,
            name=name or None,
            inside=inside,
            attributes=attributes,
        )
        return names[0]

    def insert_node(
        self,
        value: Name,
        op: str,
        /,
        *inputs: Any,
        before: Node | Name | None = None,
        name: str = "",
        **attributes: Any,
    ) -> None:
        """Pass `value` through a new node on the way to all its readers, or only to `before`.

        `value` is the new node's first input, and `inputs` are the rest.
        """
        self._edit(
            "insert_node",
            value=value,
            op=op,
            inputs=operands(inputs, op),
            before=before,
            name=name or None,
            attributes=attributes,
        )

    def delete_node(self, node: Node | Name, *, reconnect: int | None = None) -> None:
        """Delete a node. Its readers get its input `reconnect`, or its first that is no weight."""
        self._edit("delete_node", node=node, reconnect=reconnect)

    def delete_dependents(self, node: Node | Name) -> None:
        """Delete a node and all that depends on it. What fed it replaces any outputs that go."""
        self._edit("delete_dependents", node=node)

    def add_domain(self, domain: str, version: int) -> None:
        """Import another set of operators, such as "ai.onnx.ml"."""
        self._edit("add_domain", domain=domain, version=version)

    # Weights

    def add_weight(self, name: str, values: ArrayLike) -> None:
        """Add an initializer, with a copy of `values`."""
        self._edit("add_weight", name=name, values=weight(values))

    def set_weight(self, name: Name, values: ArrayLike, *, type: Any = None) -> None:
        """Replace an initializer or a Constant. It keeps its element type unless you give one."""
        self._edit("set_weight", name=name, values=weight(values), type=type_name(type))

    def weight_to_input(self, name: Name) -> None:
        """Make a weight an input that the caller must feed."""
        self._edit("weight_to_input", name=name)

    def input_to_weight(self, name: str, values: ArrayLike | None = None) -> None:
        """Make an input a weight: `values`, or else its default or what it held as a weight."""
        self._edit("input_to_weight", name=name, values=None if values is None else weight(values))

    # Inputs and outputs

    def rename_value(self, value: Name, name: str) -> None:
        """Rename an input, an output, a weight or a node's result, wherever it is read."""
        self._edit("rename_value", value=value, name=name)

    def add_input(self, name: str, type: Any, shape: ShapeLike | None = None) -> None:
        """Add an input, typed as in `GraphBuilder.input`."""
        self._edit("add_input", name=name, type=type_text(type, shape))

    def remove_input(self, name: str) -> None:
        """Remove an input that nothing reads."""
        self._edit("remove_input", name=name)

    def add_output(self, value: str, type: Any = None, shape: ShapeLike | None = None) -> None:
        """Make any value of the main graph an output. Its type is inferred if left out."""
        declared = None if type is None and shape is None else type_text(type, shape)
        self._edit("add_output", value=value, type=declared)

    def remove_output(self, name: str) -> None:
        """Stop returning a value. The nodes that compute it stay."""
        self._edit("remove_output", name=name)

    def set_element_type(self, name: str, type: Any) -> None:
        """Change the element type of an input or an output, by inserting a Cast."""
        self._edit("set_element_type", name=name, type=type_name(type))

    def set_dim(self, dim: str | int, size: str | int | None) -> None:
        """Fix a symbolic dimension, `set_dim("batch", 4)`, or free an axis, `set_dim(0, "batch")`.

        An axis changes in every input that has the same size there as the first. See `set_shapes`.
        """
        self._edit("set_dim", dim=dim, size=size)

    def set_shapes(self, shapes: Mapping[str, ShapeLike]) -> None:
        """Give inputs new shapes.

        Where a fixed size changes, the Reshape targets and constants that hard-code it are mended,
        and the model is run at another size to prove it.
        """
        if not isinstance(shapes, Mapping):
            raise PasslensError('Give the shapes by input, as in {"x": ["batch", 3]}.')
        self._edit("set_shapes", shapes={name: to_shape(dims) for name, dims in shapes.items()})

    def extract(self, *, inputs: Sequence[str] = (), outputs: Sequence[str]) -> None:
        """Keep only the part between `inputs` and `outputs`, and the old inputs that it needs."""
        self._edit("extract", inputs=inputs, outputs=outputs)

    # Text

    def set_text(self, text: str) -> None:
        """Replace the model by one in ONNX's text syntax. An error starts with its line."""
        self._edit("set_text", text=text)

    @property
    def _current(self) -> Model:
        return self._staged[-1].step.after if self._staged else self.model

    def _edit(self, kind: str, **arguments: Any) -> None:
        model = self._current
        for key in ("node", "before"):
            if isinstance(node := arguments.get(key), Node):
                arguments[key] = node_ref(model, node.id)
        edit = Edit.of(kind, plain(arguments))
        if "node" in arguments:
            edit = Edit(kind, edit.arguments, find_node(model, edit.arguments["node"])[1].op)
        entry = self._draft(edit)
        if is_unchanged(model, entry.step.after):
            return
        if self._staged is None:
            self._push(settle([entry], run=self._verify))
        else:
            self._staged.append(entry)

    def _draft(self, edit: Edit, *, replayed: bool = False) -> HistoryEntry:
        earlier = [entry.step.before for entry in (*self._done, *(self._staged or ()))]
        return draft(self._current, edit, earlier, replayed=replayed)

    def _restage(self, edits: Iterable[Edit]) -> list[HistoryEntry]:
        """A recipe keeps an edit that changes nothing here, since it may on another model."""
        self._staged = []
        for edit in edits:
            self._staged.append(self._draft(edit, replayed=True))
        return self._staged

    def _push(self, entry: HistoryEntry) -> None:
        self._done.append(entry)
        self._undone.clear()

    def _replayed(self, steps: Sequence[Sequence[Edit]], *, run: bool) -> Editor:
        twin = copy(self)
        for number, edits in enumerate(steps, 1):
            try:
                twin._push(settle(twin._restage(edits), run=run))
            except PasslensError as error:
                kinds = ", ".join(edit.kind for edit in edits)
                raise ModelError(f"Step {number} of the recipe ({kinds}): {error}") from error
        twin.discard()
        return twin

    @contextmanager
    def _staging(self) -> Iterator[None]:
        try:
            yield
            self.commit()
        finally:
            self.discard()


def staged_recipe(editor: Editor) -> str:
    """The edits that wait for `commit`, for `restage`. Empty when not staging."""
    return "" if editor._staged is None else write_recipe([e.edits for e in editor._staged])


def restage(editor: Editor, recipe: os.PathLike[str]) -> None:
    editor._restage(edit for edits in read_recipe(recipe) for edit in edits)
