"""Builds small random graphs that are full of things to optimize, and of near misses.

Every value is computed as the graph grows, for several sizes of the symbolic dimensions, so that a
node which does not fit is dropped at once.
"""

from dataclasses import replace

import numpy as np

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.evaluate import evaluate_node
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType, to_elem_type
from passlens.runtime.operators.schema import conform, schema_of

SIZES = ({"N": 1, "M": 4}, {"N": 3, "M": 1}, {"N": 2, "M": 6})
END = 2**63 - 1


class MisfitError(Exception):
    pass


class RandomGraph:
    def __init__(self, random):
        self.random, self.opsets = random, {"": random.choice([9, 11, 13, 18, 21])}
        self.rng = np.random.default_rng(random.randrange(100))
        self.nodes, self.initializers, self.inputs, self.floats = [], {}, [], []
        self.values = {}
        for _ in range(random.randint(1, 2)):
            shape = [random.choice(["N", "M", 1, 2, 3, 4]) for _ in range(random.randint(1, 4))]
            self.floats.append(self.feed(shape, np.float32))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        for _ in range(random.randint(2, 14)):
            step = random.choice(steps)
            for _ in range(random.choice([1, 1, 2])):
                self.attempt(step)

    def attempt(self, step):
        count, floats = len(self.nodes), self.floats.copy()
        try:
            self.floats.append(step(self.pick()))
        except (MisfitError, PasslensError):
            self.nodes, self.floats = self.nodes[:count], floats

    def model(self):
        names = {self.floats[-1], *self.random.choices(self.floats, k=2)}
        outputs = tuple(self.declared(name) for name in sorted(names))
        graph = Graph("random", (*self.nodes,), (*self.inputs,), outputs, self.initializers)
        return Model(graph, self.opsets, ir_version=10)

    def feeds(self):
        return [{v.name: self.values[v.name][at] for v in self.inputs} for at in range(len(SIZES))]

    # Building blocks

    def name(self, arrays):
        self.values[name := f"v{len(self.values)}"] = arrays
        return name

    def declared(self, name):
        array = self.values[name][0]
        return Value(name, TensorType(to_elem_type(array.dtype), (None,) * array.ndim))

    def numbers(self, shape):
        """Halves, so that most arithmetic is exact in any order."""
        return np.asarray(self.rng.integers(-6, 7, shape) / 2, np.float32)

    def feed(self, shape, dtype):
        shapes = ([sizes.get(dim, dim) for dim in shape] for sizes in SIZES)
        name = self.name([np.asarray(self.numbers(s).astype(dtype)) for s in shapes])
        self.inputs.append(Value(name, TensorType(to_elem_type(dtype), tuple(shape))))
        return name

    def constant(self, values, dtype=np.int64):
        array = np.asarray(values, dtype)
        name = self.name([array] * len(SIZES))
        if self.random.random() < 0.3:
            self.nodes.append(Node("Constant", (), (name,), {"value": Tensor.of(array)}))
        else:
            self.initializers[name] = Tensor.of(array)
        return name

    def weight(self, shape):
        fill = self.random.choice([0, 1, None, None, None])
        return self.constant(self.numbers(shape) if fill is None else np.full(shape, fill), "f4")

    def pick(self):
        return self.floats[-1] if self.random.random() < 0.7 else self.random.choice(self.floats)

    def shape(self, name):
        return self.values[name][-1].shape

    def axis(self, name, extra=0):
        rank = len(self.shape(name)) + extra
        if not rank:
            raise MisfitError
        return self.random.randrange(-rank if self.opsets[""] >= 11 else 0, rank)

    def add(self, op, *inputs, count=1, **attributes):
        """Keywords that the opset takes as inputs become constants."""
        if (schema := schema_of(Node(op, (), ()), self.opsets)) is None:
            raise MisfitError
        moved = [key for key in attributes if key not in schema.attributes]
        inputs += tuple(self.constant(attributes.pop(key)) for key in moved)
        outputs = tuple(self.name([]) for _ in range(count))
        node = conform(Node(op, inputs, outputs, attributes), self.opsets)
        for at in range(len(SIZES)):
            known = {name: self.values[name][at] for name in node.uses}
            given = [known.get(name) for name in inputs]
            results = evaluate_node(node, given, self.opsets, captured=known)
            for name, result in zip(outputs, map(np.asarray, results), strict=True):
                self.values[name].append(result)
                if not 0 < result.size <= 2000 or not (np.abs(result) < 1e4).all():
                    raise MisfitError
        if any(len({array.ndim for array in self.values[name]}) > 1 for name in outputs):
            raise MisfitError
        self.nodes.append(node)
        return outputs[0] if count == 1 else outputs

    def size(self, x):
        """One computed size, as a list of one."""
        size = self.add("Gather", self.add("Shape", x), self.constant(self.axis(x)))
        if self.random.random() < 0.3:
            op = self.random.choice(["Add", "Sub", "Mul", "Div"])
            size = self.add(op, size, self.constant(self.random.randint(1, 3)))
        return self.add("Unsqueeze", size, axes=[0])

    def subgraph(self, x, inputs=()):
        """A few more nodes, moved into a graph of their own."""
        count, floats = len(self.nodes), self.floats
        self.floats = [*floats, x]
        for step in self.random.choices([self.grow_unary, self.grow_binary, self.grow_cast], k=3):
            self.attempt(step)
        result, self.floats = self.floats[-1], floats
        result = self.add("Identity", result)
        nodes, self.nodes = tuple(self.nodes[count:]), self.nodes[:count]
        return Graph("inner", nodes, inputs, (self.declared(result),))

    # Ways to grow

    def grow_unary(self, x):
        return self.add(self.random.choice(["Identity", "Neg", "Relu", "Abs", "Dropout"]), x)

    def grow_binary(self, x):
        shape = [self.random.choice([1, size]) for size in self.shape(x)]
        other = self.weight(shape[self.random.randint(0, len(shape)) :])
        operands = [x, self.random.choice([other, other, self.random.choice(self.floats)])]
        self.random.shuffle(operands)
        return self.add(self.random.choice(["Add", "Sub", "Mul", "Max"]), *operands)

    def grow_twin(self, x):
        if not self.nodes or (node := self.nodes[-1]).outputs != (x,) or node.subgraphs:
            raise MisfitError
        self.nodes.append(replace(node, outputs=(self.name(self.values[x]),)).with_new_id())
        return self.add("Add", x, self.nodes[-1].outputs[0])

    def grow_cast(self, x):
        for to in self.random.choices([1, 6, 7, 9, 11], k=self.random.randint(0, 2)):
            x = self.add("Cast", x, to=to)
        return self.add("Cast", x, to=1)

    def grow_transpose(self, x):
        if (rank := len(self.shape(x))) == 0:
            raise MisfitError
        perm = self.random.sample(range(rank), rank)
        x = self.add("Transpose", x, **self.random.choice([{"perm": perm}] * 4 + [{}]))
        if self.random.random() < 0.5:
            return x
        self.floats.append(x)
        steps = [
            self.grow_binary,
            self.grow_unary,
            self.grow_concat,
            self.grow_slice,
            self.grow_pad,
        ]
        for step in self.random.choices(steps, k=2):
            self.attempt(step)
        return self.add("Transpose", self.floats[-1], perm=np.argsort(perm).tolist())

    def grow_reshape(self, x):
        target = [self.random.choice([0, 0, 1, 2]) for _ in self.shape(x)[1:]]
        target.insert(self.random.randint(0, len(target)), -1)
        return self.add("Reshape", x, shape=target)

    def grow_computed_reshape(self, x):
        parts = [
            self.size(self.random.choice([x, x, self.pick()]))
            for _ in range(self.random.randint(1, 2))
        ]
        parts.insert(
            self.random.randint(0, len(parts)), self.constant([self.random.choice([-1, -1, 1])])
        )
        return self.add("Reshape", x, self.add("Concat", *parts, axis=0))

    def grow_ones(self, x):
        op = self.random.choice(["Squeeze", "Unsqueeze", "Flatten"])
        if op == "Flatten":
            return self.add(op, x, axis=self.axis(x))
        return self.add(op, x, axes=[self.axis(x, extra=op == "Unsqueeze")])

    def grow_slice(self, x):
        axes, choice = [self.axis(x)], self.random.choice
        if self.opsets[""] < 10:
            return self.add(
                "Slice", x, starts=[choice([0, 1, -1])], ends=[choice([2, END])], axes=axes
            )
        if (step := choice([1, 1, 1, 2, -1])) < 0:
            starts, ends = self.constant([choice([-1, 1, -9])]), self.constant([choice([-END, 0])])
        else:
            starts = self.constant([choice([0, 0, 1, -2])])
            ends = choice([self.constant([choice([2, 3, -1, END])]), self.size(self.pick())])
        return self.add("Slice", x, starts, ends, axes=axes, steps=[step])

    def grow_concat(self, x):
        return self.add("Concat", x, self.random.choice([x, self.pick()]), axis=self.axis(x))

    def grow_split(self, x):
        axis = self.axis(x)
        parts = self.add("Split", x, count=2, axis=axis, split=[1, self.shape(x)[axis] - 1])
        return self.add("Concat", *self.random.sample(parts, 2), axis=axis)

    def grow_halves(self, x):
        axes, cut = [self.axis(x)], self.random.choice([1, 2, -1])
        bounds = ((0, cut), (cut, END))
        parts = [self.add("Slice", x, starts=[a], ends=[b], axes=axes) for a, b in bounds]
        return self.add("Concat", *parts[::-1], axis=axes[0])

    def grow_sandwich(self, x):
        for choices in (["ones", "reshape", "reduce"], ["unary", "binary", "ones"], ["ones"]):
            x = getattr(self, f"grow_{self.random.choice(choices)}")(x)
        return x

    def grow_expand(self, x):
        shape = self.random.choice([self.add("Shape", self.pick()), self.constant([2, 1])])
        return self.add("Expand", x, shape)

    def grow_size(self, x):
        return self.add("Add", x, self.add("Cast", self.size(self.pick()), to=1))

    def grow_reduce(self, x):
        return self.add("ReduceSum", x, axes=[self.axis(x)], keepdims=self.random.randint(0, 1))

    def grow_pad(self, x):
        self.axis(x)
        return self.add("Pad", x, pads=self.random.choices([0, 0, 0, 1], k=2 * len(self.shape(x))))

    def grow_matmul(self, x):
        self.axis(x)
        return self.add("MatMul", x, self.weight([self.shape(x)[-1], self.random.randint(1, 3)]))

    def grow_window(self, x):
        if (rank := len(self.shape(x)) - 2) not in (1, 2):
            raise MisfitError
        kernel, strides = (self.random.choices([1, 2], k=rank) for _ in range(2))
        if self.random.random() < 0.3:
            return self.add("MaxPool", x, kernel_shape=kernel, strides=strides)
        weight, pads = (
            self.weight([2, self.shape(x)[1], *kernel]),
            self.random.choices([0, 1], k=2 * rank),
        )
        return self.add("Conv", x, weight, strides=strides, pads=pads)

    def grow_if(self, x):
        condition = self.random.choice(
            [self.constant(self.random.random() < 0.5, bool), self.feed([], bool)]
        )
        branches = {key: self.subgraph(x) for key in ("then_branch", "else_branch")}
        if len({branch.outputs[0].type for branch in branches.values()}) > 1:
            raise MisfitError
        results = (self.values[branch.outputs[0].name] for branch in branches.values())
        if self.opsets[""] < 11 and len({tuple(a.shape for a in arrays) for arrays in results}) > 1:
            raise MisfitError
        return self.add("If", condition, **branches)

    def grow_loop(self, x):
        carried, going, still = self.name(self.values[x]), self.name([]), self.name([])
        flag = TensorType(9, ())
        inputs = (
            Value(self.name([]), TensorType(7, ())),
            Value(going, flag),
            self.declared(carried),
        )
        body = self.subgraph(carried, inputs)
        if body.outputs[0].type != inputs[2].type:
            raise MisfitError
        nodes = (*body.nodes, Node("Identity", (going,), (still,)))
        body = replace(body, nodes=nodes, outputs=(Value(still, flag), *body.outputs))
        trips = self.constant(self.random.randint(0, 2))
        return self.add("Loop", trips, self.constant(True, bool), x, body=body)
