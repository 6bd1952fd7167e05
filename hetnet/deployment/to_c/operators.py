"""An ONNX graph as one C function. Shapes and constants are found by running the graph once."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from hetnet.deployment.to_c.loops import Shape, Source, View, literal, loops
from hetnet.system.errors import BadInputError

ELEMENTWISE = {
    **{
        name: f"{name.lower()}f({{0}})"
        for name in ("Exp", "Log", "Sqrt", "Tanh", "Erf", "Sin", "Cos", "Floor", "Ceil", "Asinh", "Atan")
    },
    **{
        name: f"{{0}} {sign} {{1}}"
        for name, sign in {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Equal": "==", "Xor": "!="}.items()
    },
    **{
        name: f"{{0}} {sign} {{1}}"
        for name, sign in {"Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}.items()
    },
    "And": "{0} != 0 && {1} != 0",
    "Or": "{0} != 0 || {1} != 0",
    "Not": "{0} == 0",
    "Neg": "-{0}",
    "Abs": "fabsf({0})",
    "Sign": "(float)(({0} > 0) - ({0} < 0))",
    "Round": "rintf({0})",
    "Reciprocal": "1 / {0}",
    "Pow": "powf({0}, {1})",
    "Max": "larger({0}, {1})",
    "Min": "smaller({0}, {1})",
    "Relu": "larger(0, {0})",
    "Sigmoid": "1 / (1 + expf(-{0}))",
    "Softplus": "larger({0}, 0) + log1pf(expf(-fabsf({0})))",
    "IsNaN": "isnan({0}) != 0",
    "Where": "{0} != 0 ? {1} : {2}",
}
# How each folds `x` into `r`, from what, and what it makes of `r` for `n` values.
REDUCTIONS = {
    "ReduceSum": ("r + x", "0", "r"),
    "ReduceMean": ("r + x", "0", "r / {n}"),
    "ReduceL2": ("r + x * x", "0", "sqrtf(r)"),
    "ReduceMax": ("larger(r, x)", "-INFINITY", "r"),
    "ReduceMin": ("smaller(r, x)", "INFINITY", "r"),
}
# These only pick and arrange the elements of their first input, as their other inputs say.
MOVING = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Slice", "Split", "Transpose", "Expand", "Tile"}
MOVING |= {"Gather", "GatherND", "GatherElements"}
SMALLEST_QUANTIZED = 64  # weights in a matrix


def quantized(weights: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """`[outputs, inputs]` whole numbers from -127 to 127, and for each output the scale of its row."""
    scales = (np.abs(weights).max(1) / 127).astype(np.float32)
    return np.round(weights / np.where(scales > 0, scales, 1)[:, None]).astype(np.int8), scales


class Graph:
    """A model, with a value for each of its tensors, and the names of those that depend on its inputs' values."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, graph = model, model.graph
        feeds = {}
        for given in graph.input:
            kind = given.type.tensor_type
            feeds[given.name] = np.zeros(
                [dim.dim_value for dim in kind.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            )
        with np.errstate(all="ignore"):
            self.values: Any = ReferenceEvaluator(model).run(None, feeds, intermediate=True)
        self.varying = set(feeds)
        for node in graph.node:
            if node.op_type not in ("Shape", "Size") and self.varying.intersection(node.input):
                self.varying.update(node.output)

    def weights_of(self, node: onnx.NodeProto) -> NDArray[Any] | None:
        """`[outputs, inputs]`, if the node multiplies by a constant matrix."""
        if (
            node.op_type not in ("MatMul", "Gemm")
            or node.input[1] in self.varying
            or self.values[node.input[1]].ndim != 2
        ):
            return None
        matrix = np.asarray(self.values[node.input[1]], np.float32)
        return np.ascontiguousarray(matrix if _attributes(node).get("transB") else matrix.T)

    def round_weights(self) -> None:
        """Change the model so that it computes what the C code does with weights of 8 bits."""
        for index, node in enumerate(self.model.graph.node):
            if (weights := self.weights_of(node)) is not None and weights.size >= SMALLEST_QUANTIZED:
                whole, scales = quantized(weights)
                rounded, node.input[1] = whole * scales[:, None], f"rounded_{index}"
                self.values[node.input[1]] = rounded = rounded if _attributes(node).get("transB") else rounded.T
                self.model.graph.initializer.append(onnx.numpy_helper.from_array(rounded, node.input[1]))
        read = {name for node in self.model.graph.node for name in node.input} | {
            out.name for out in self.model.graph.output
        }
        for unread in [weight for weight in self.model.graph.initializer if weight.name not in read]:
            self.model.graph.initializer.remove(unread)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


class Translation:
    """Writes a graph's nodes into `source`. `arrays` says where its inputs and outputs lie."""

    def __init__(self, graph: Graph, source: Source, arrays: Mapping[str, View], eight_bits: bool) -> None:
        self.graph, self.source, self.eight_bits = graph, source, eight_bits
        self.views = {given.name: arrays[given.name] for given in graph.model.graph.input}
        for node in graph.model.graph.node:
            if graph.varying.intersection(node.output):
                self.node, self.attributes, self.shape = node, _attributes(node), np.shape(graph.values[node.output[0]])
                results = self._translate()
                self.views.update(zip(node.output, [results] if isinstance(results, View) else results, strict=False))
        for output in graph.model.graph.output:
            source.assign(arrays[output.name], "{0}", self.view(output.name))

    def view(self, name: str) -> View:
        if name in self.views:
            return self.views[name]
        with np.errstate(over="ignore"):
            values = np.asarray(self.graph.values[name], np.float32)
        is_uniform = values.size > 0 and (values == values.flat[0]).all()
        stored = values.ravel()[:1].reshape(()) if is_uniform else values
        return View.whole(self.source.constant(stored), stored.shape).broadcast(values.shape)

    def _translate(self) -> View | Sequence[View]:
        node, kind = self.node, self.node.op_type
        if kind in MOVING and not self.graph.varying.intersection(node.input[1:]):
            return self._move(self.view(node.input[0]))
        if kind in ELEMENTWISE and len(node.input) <= 2 + (kind == "Where"):
            is_whole = kind == "Div" and self.graph.values[node.output[0]].dtype.kind == "i"
            return self._map(
                f"truncf({ELEMENTWISE[kind]})" if is_whole else ELEMENTWISE[kind], *map(self.view, node.input)
            )
        if kind in REDUCTIONS:
            view, given = self.view(node.input[0]), self._constant(1, self.attributes.get("axes", []))
            axes = np.ravel(given).tolist() or (
                [] if self.attributes.get("noop_with_empty_axes") else range(len(view.shape))
            )
            return self._reshaped(self._reduce(kind, view, axes), self.shape)
        translate: Callable[[], View] | None = getattr(self, f"_{kind.lower()}", None) if kind in OTHERS else None
        if translate is None:
            raise self._refusal()
        return translate()

    def _refusal(self) -> BadInputError:
        hint = ", which images need" if self.node.op_type == "Conv" else ""
        return BadInputError(
            f"the policy cannot be written in C, since it uses the ONNX operator {self.node.op_type}{hint}"
        )

    def _constant(self, place: int, default: Any = None) -> Any:
        """The value of the node's input at that place."""
        if place >= len(self.node.input) or not self.node.input[place]:
            return default
        if self.node.input[place] in self.graph.varying:
            raise self._refusal()
        return self.graph.values[self.node.input[place]]

    def _map(self, expression: str, *operands: View) -> View:
        shape = np.broadcast_shapes(*(view.shape for view in operands))
        return self.source.assign(self.source.temporary(shape), expression, *operands)

    def _reshaped(self, view: View, shape: Shape) -> View:
        return view.at(view.places().reshape(shape)) or View.whole(self._map("{0}", view).buffer, shape)

    def _move(self, view: View) -> list[View]:
        """The node is run on the elements' places, which shows where each of its results lies."""
        node, model = self.node, self.graph.model
        feeds = {name: self.graph.values[name] for name in node.input[1:] if name} | {node.input[0]: view.places()}
        results: Any = ReferenceEvaluator(node, opsets={"": model.opset_import[0].version}).run(None, feeds)
        return [view.at(np.asarray(places)) or self._picked(view, np.asarray(places)) for places in results]

    def _picked(self, view: View, places: NDArray[Any]) -> View:
        if np.array_equal(places.ravel(), view.places().ravel()):
            return self._reshaped(view, places.shape)
        table = View.whole(self.source.constant(places.astype(np.int32)), places.shape)
        return self.source.assign(
            self.source.temporary(places.shape), f"(&{View.whole(view.buffer, ()).element()})[{{0}}]", table
        )

    def _reduce(self, kind: str, view: View, axes: Sequence[int]) -> View:
        """The result keeps its axes."""
        (fold, start, finish), (outer, inner) = REDUCTIONS[kind], view.moved_last(axes).split(len(axes))
        result, count = self.source.temporary(outer.shape), math.prod(inner.shape)
        each = f"{loops(inner.shape, 'k')}{{ float x = {view.element(('i', outer), ('k', inner))}; r = {fold}; }} " * (
            count > 0
        )
        self.source.emit(
            outer.shape, f"{{ float r = {start}; {each}{result.element()} = {finish.format(n=count)}; }}", count
        )
        reduced = {axis % len(view.shape) for axis in axes}
        return View.whole(result.buffer, tuple(1 if axis in reduced else size for axis, size in enumerate(view.shape)))

    def _cast(self) -> View:
        view, before, after = (
            self.view(self.node.input[0]),
            *(self.graph.values[name].dtype.kind for name in (self.node.input[0], self.node.output[0])),
        )
        if after == "b" and before != "b":
            return self._map("{0} != 0", view)
        return self._map("truncf({0})", view) if after in "iu" and before == "f" else view

    _castlike = _cast

    def _isinf(self) -> View:
        signs = [
            sign
            for sign, name in {"": "detect_positive", "-": "detect_negative"}.items()
            if self.attributes.get(name, 1)
        ]
        return self._map(
            " || ".join(f"{{0}} == {sign}INFINITY" for sign in signs) or "0", self.view(self.node.input[0])
        )

    def _leakyrelu(self) -> View:
        return self._map(
            f"{{0}} > 0 ? {{0}} : {literal(self.attributes.get('alpha', 0.01))} * {{0}}", self.view(self.node.input[0])
        )

    def _elu(self) -> View:
        return self._map(
            f"{{0}} > 0 ? {{0}} : {literal(self.attributes.get('alpha', 1))} * expm1f({{0}})",
            self.view(self.node.input[0]),
        )

    def _clip(self) -> View:
        view, *bounds = (self.view(name) if name else None for name in self.node.input)
        assert view is not None
        for function, bound in zip(("larger", "smaller"), bounds, strict=False):
            view = self._map(f"{function}({{1}}, {{0}})", view, bound) if bound else view
        return view

    def _concat(self) -> View:
        result, axis, start = self.source.temporary(self.shape), self.attributes["axis"], 0
        for part in map(self.view, self.node.input):
            self.source.assign(result._replace(offset=start * result.strides[axis], shape=part.shape), "{0}", part)
            start += part.shape[axis]
        return result

    def _pad(self) -> View:
        view, pads = self.view(self.node.input[0]), self._constant(1)
        if self.attributes.get("mode", b"constant") != b"constant" or min(pads) < 0 or len(pads) != 2 * len(self.shape):
            raise self._refusal()
        result = self.source.assign(self.source.temporary(self.shape), literal(float(self._constant(2, 0))))
        inside = result._replace(offset=int(np.dot(pads[: len(self.shape)], result.strides)), shape=view.shape)
        self.source.assign(inside, "{0}", view)
        return result

    def _softmax(self) -> View:
        view, axes = self.view(self.node.input[0]), [self.attributes.get("axis", -1)]
        shifted = self._map("{0} - {1}", view, self._reduce("ReduceMax", view, axes))
        total = self._reduce("ReduceSum", powers := self._map("expf({0})", shifted), axes)
        return (
            self._map("{0} / {1}", powers, total)
            if self.node.op_type == "Softmax"
            else self._map("{0} - logf({1})", shifted, total)
        )

    _logsoftmax = _softmax

    def _layernormalization(self) -> View:
        view, scale, *bias = (self.view(name) for name in self.node.input if name)
        axes = range(self.attributes.get("axis", -1) % len(view.shape), len(view.shape))
        centred = self._map("{0} - {1}", view, self._reduce("ReduceMean", view, axes))
        variance = self._reduce("ReduceMean", self._map("{0} * {0}", centred), axes)
        scaled = f"{{0}} / sqrtf({{1}} + {literal(self.attributes.get('epsilon', 1e-5))}) * {{2}}"
        return self._map(scaled + " + {3}" * len(bias), centred, variance, scale, *bias)

    def _argmax(self) -> View:
        view = self.view(self.node.input[0])
        outer, inner = view.moved_last([self.attributes.get("axis", 0)]).split(1)
        result, each = self.source.temporary(outer.shape), view.element(("i", outer), ("k", inner))
        search = f"{loops(inner.shape, 'k')}if ({each} > r) r = {each}, best = k0; " * (inner.shape[0] > 1)
        self.source.emit(
            outer.shape,
            f"{{ int best = 0; {'float r = -INFINITY; ' * bool(search)}{search}{result.element()} = (float)best; }}",
            inner.shape[0],
        )
        return View.whole(result.buffer, self.shape)

    def _indexed(self, view: View, index: View) -> str:
        """The element of `view` that the index names along the node's axis, in a loop over the shape of `index`."""
        axis = self.attributes.get("axis", 0) % len(view.shape)
        along = view._replace(shape=index.shape, strides=(*view.strides[:axis], 0, *view.strides[axis + 1 :]))
        return f"(&{along.element()})[{view.strides[axis]} * index_in({index.element()}, {view.shape[axis]})]"

    def _gatherelements(self) -> View:
        return self.source.assign(
            self.source.temporary(self.shape), "{0}", self._indexed(*map(self.view, self.node.input))
        )

    def _gather(self) -> View:
        view, index = map(self.view, self.node.input)
        axis, rank = self.attributes.get("axis", 0) % len(view.shape), len(index.shape)
        along = view._replace(shape=self.shape, strides=(*view.strides[:axis], *[0] * rank, *view.strides[axis + 1 :]))
        spread = index._replace(
            shape=self.shape, strides=(*[0] * axis, *index.strides, *[0] * (len(view.shape) - axis - 1))
        )
        picked = f"(&{along.element()})[{view.strides[axis]} * index_in({spread.element()}, {view.shape[axis]})]"
        return self.source.assign(self.source.temporary(self.shape), "{0}", picked)

    def _scatterelements(self) -> View:
        view, index, updates = map(self.view, self.node.input)
        if (sign := {b"none": "=", b"add": "+="}.get(self.attributes.get("reduction", b"none"))) is None:
            raise self._refusal()
        result = self._map("{0}", view)
        self.source.emit(
            index.shape, f"{self._indexed(result, index)} {sign} {updates._replace(shape=index.shape).element()};"
        )
        return result

    def _matmul(self) -> View:
        left = self.view(self.node.input[0])
        if (weights := self.graph.weights_of(self.node)) is not None:
            return self._dense(left, weights)
        right = self.view(self.node.input[1])
        right = right.moved_last([0]) if self.attributes.get("transB") else right
        left, right = self._reshaped(left, (1, *left.shape)[-max(2, len(left.shape)) :]), right
        right = right if len(right.shape) > 1 else self._reshaped(right, (*right.shape, 1))
        rows, columns = left.at(left.places()[..., None]), right.at(right.places()[..., None, :, :])
        assert rows and columns
        return self._reshaped(self._reduce("ReduceSum", self._map("{0} * {1}", rows, columns), [-2]), self.shape)

    def _dense(self, left: View, weights: NDArray[Any]) -> View:
        source, (outputs, inputs), result = self.source, weights.shape, self.source.temporary(self.shape)
        left = left if left.strides[-1] == 1 or inputs == 1 else self._map("{0}", left)
        function, stored = "dense", [weights]
        if self.eight_bits and weights.size >= SMALLEST_QUANTIZED:
            function, stored = "dense8", list(quantized(weights))
        matrix, scales, *_ = *map(source.constant, stored), "NULL"
        out, given = (view.split(1)[0] for view in (result, left))
        source.emit(
            out.shape,
            f"{function}(&{out.element()}, &{given.element()}, {matrix}, {scales}, {outputs}, {inputs});",
            2 * weights.size,
        )
        return result

    def _gemm(self) -> View:
        if self.attributes.get("transA") or {self.attributes.get(factor, 1) for factor in ("alpha", "beta")} != {1}:
            raise self._refusal()
        product, bias = self._matmul(), [self.view(name) for name in self.node.input[2:] if name]
        return self._map("{0} + {1}", product, *bias) if bias else product


OTHERS = {"Cast", "CastLike", "IsInf", "LeakyRelu", "Elu", "Clip", "Concat", "Pad", "Softmax", "LogSoftmax", "ArgMax"}
OTHERS |= {"LayerNormalization", "Gather", "GatherElements", "ScatterElements", "MatMul", "Gemm"}
