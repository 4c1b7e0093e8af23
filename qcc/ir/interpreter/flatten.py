"""The expressions of a loop nest as programs of the tensor interpreter, which load from flat buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from qcc.ir.expr import FALSE, TRUE, ZERO, Expr, Kind, const, dim, from_code, load, where
from qcc.ir.interpreter.arithmetic import constant_elements
from qcc.ir.interpreter.buffers import Pointer, flat_load
from qcc.ir.interpreter.meanings import continued, intrinsic_meaning
from qcc.ir.interpreter.program import Program
from qcc.ir.loops import Buffer
from qcc.ir.machine import Machine
from qcc.ir.nest import Place, Reduce, Store, View, element_of, view_of
from qcc.ir.recursion import recursive
from qcc.ir.tensor import Role, Tensor
from qcc.ir.traverse import substitute, walk
from qcc.ir.types import register_type


class Flattener:
    """Rewrites expressions under one set of views, and remembers what it made of each.

    A setting becomes the dimension that `str` calls it. The memory of constant tensors goes into `tables`.
    """

    def __init__(self, machine: Machine, tables: dict[Buffer, Pointer], views: Mapping[Tensor, View]) -> None:
        self._machine, self._tables, self._views = machine, tables, views
        self._inner: dict[Place, Flattener] = {}
        self._flat: dict[Expr, Expr] = {}
        self._programs: dict[tuple[Expr, ...], Program] = {}
        self._stores: dict[Store | Reduce, tuple[Store, View, Program]] = {}

    def after(self, place: Place) -> Flattener:
        if place not in self._inner:
            views = {**self._views, place.tensor: place.view}
            self._inner[place] = Flattener(self._machine, self._tables, views)
        return self._inner[place]

    def program(self, roots: tuple[Expr, ...]) -> Program:
        if roots not in self._programs:
            self._programs[roots] = _program([self._flattened(root) for root in roots])
        return self._programs[roots]

    def store(self, statement: Store | Reduce) -> tuple[Store, View, Program]:
        """Return a plain store, its view, and the program of its condition, its value and its flat place."""
        if statement not in self._stores:
            store = statement if isinstance(statement, Store) else self._as_store(statement)
            place = self._flattened(load(store.target, *store.subscripts)).args
            program = _program([self._flattened(store.condition), self._flattened(store.value), *place])
            self._stores[statement] = store, self._view(store.target), program
        return self._stores[statement]

    def _as_store(self, statement: Reduce) -> Store:
        target, subscripts, value = statement.target, statement.subscripts, statement.value
        if statement.span or statement.resumes is not FALSE:
            start = where(statement.resumes, load(target, *subscripts), 0)
            value = continued(value, start, statement.span, self._machine)
        return Store(target, subscripts, value)

    @recursive
    def _flattened(self, root: Expr) -> Expr:
        done = self._flat
        for node in walk(
            root, enter=lambda node: node not in done and node.kind not in (Kind.INDEX, Kind.FOLD)
        ):
            if node not in done:
                done[node] = self._rewritten(node)
        return done[root]

    def _rewritten(self, node: Expr) -> Expr:
        match node.kind:
            case Kind.INDEX:
                return node.with_args((ZERO, ZERO))  # only a reduction evaluates the bounds of its index
            case Kind.SETTING:
                return dim(str(node.attr))
            case Kind.FOLD:
                return self._flattened(continued(node, node.args[1], None, self._machine))
            case Kind.REDUCE:
                over, *operands = map(self._flattened, node.args)
                bounded = over.with_args(tuple(map(self._flattened, node.args[0].args)))
                return node.with_args((bounded, *(substitute(each, {over: bounded}) for each in operands)))
            case Kind.LOAD if node.attr.guarded:
                return self._flattened(_guarded(node))
        args = tuple([self._flat[arg] for arg in node.args])
        if node.kind is Kind.LOAD:
            view = self._view(node.tensor)
            base, *strides = map(self._flattened, (view.base, *view.strides))
            return flat_load(node.tensor, replace(view, base=base, strides=tuple(strides)), args)
        node = node.with_args(args)
        return intrinsic_meaning(node, self._machine) if node.kind is Kind.INTRINSIC else node

    def _view(self, tensor: Tensor) -> View:
        if tensor.role is not Role.CONSTANT:
            return view_of(tensor, self._views)
        buffer, sizes = Buffer(tensor.name, element_of(tensor.type)), [size.value for size in tensor.shape]
        self._tables[buffer] = Pointer(constant_elements(tensor).view(np.uint8))
        return View(
            buffer, buffer.element, tuple(const(math.prod(sizes[at + 1 :])) for at in range(tensor.rank))
        )


def _guarded(node: Expr) -> Expr:
    inside = TRUE
    for axis, at in enumerate(node.args):
        inside = where(inside, (at >= 0) & (at < node.tensor.extent(axis, node.args)), FALSE)
    zero = from_code(node.type, const(0, register_type(node.type)))
    return where(inside, load(node.tensor, *node.args), zero)


def _program(roots: Sequence[Expr]) -> Program:
    return Program(roots, list(frozenset[Expr]().union(*(root.free for root in roots))))
