"""Build the nest of a group whose points are rows. A task runs all the stages on a row before the next."""

from dataclasses import replace
from functools import partial

from qcc.ir import nest, traverse
from qcc.ir.expr import ZERO, Expr, const, index, minimum
from qcc.ir.nest import Block, Span, View, element_of
from qcc.ir.tensor import Tensor
from qcc.ir.traverse import rebind
from qcc.passes.access import dense_strides
from qcc.passes.nest.builder import Builder, Scratch
from qcc.passes.nest.loops import Spans, emit_nest, loop_body, segments, wrap
from qcc.passes.schedule.record import Group, Nest


def claim_rows(builder: Builder, group: Group, workers: Expr) -> dict[Tensor, Scratch]:
    held = [const(group.segment.heights[0])] if group.segment else []
    return {
        tensor: builder.scratch(tensor.name, element_of(tensor.type), [*held, *own.lengths], workers)
        for tensor, own in group.storage.items()
        if not own.overwrites
    }


def place_rows(builder: Builder, group: Group, scratch: dict[Tensor, Scratch]) -> None:
    """Place each tensor of the group's storage, with no stride along its axes but within a segment."""
    for tensor, (positions, lengths, overwrites) in group.storage.items():
        if overwrites:
            builder.place(tensor, builder.view(overwrites))
            continue
        dense = iter(dense_strides([ZERO, *lengths]))
        row_stride = next(dense)
        fixed = dict.fromkeys(positions, ZERO) | ({positions[-1]: row_stride} if group.segment else {})
        strides = tuple(fixed[axis] if axis in fixed else next(dense) for axis in range(tensor.rank))
        buffer = scratch[tensor].buffer
        builder.place(tensor, View(buffer, buffer.element, strides, builder.start(scratch[tensor])))


def emit_rows(builder: Builder, group: Group, rows: Span, spans: Spans) -> None:
    """Emit the loop over `rows` of the group's last axis."""
    members, row = [member for member in group.members if isinstance(member, Nest)], group.axes[-1]
    if group.segment:
        _jammed(builder, group, members, rows, spans)
    elif group.is_pipelined:
        _pipelined(builder, members, row, rows)
    else:
        with builder.inside(nest.For(row, rows)):
            for member in members:
                emit_nest(builder, member, spans)


def _pipelined(builder: Builder, members: list[Nest], row: Expr, rows: Span) -> None:
    """Emit the first row's first member, and then rows whose last loop also does the next row's first."""
    first, *middle, last = members
    assert first.total is not None

    def of_row(number: Expr, block: Block) -> Block:
        own = index(row.name, row.lo, row.hi)
        builder.emit(nest.Bind(own, number))
        return nest.mapped(block, partial(rebind, values={row: own}))

    with builder.inside(nest.If(rows.lo < rows.hi)):
        builder.quote(*first.origins)
        builder.emit(*of_row(rows.lo, (*wrap(first, loop_body(builder, first)), first.total)))
    with builder.inside(nest.For(row, rows)):
        for member in middle:
            emit_nest(builder, member)
        builder.quote(*last.origins)
        *starting, total = of_row(row + 1, (*loop_body(builder, first), first.total))
        has_next = row + 1 < rows.hi
        builder.emit(*wrap(last, (*loop_body(builder, last), nest.If(has_next, tuple(starting)))))
        builder.emit(nest.If(has_next, (total,)))


def _jammed(builder: Builder, group: Group, members: list[Nest], line: Span, spans: Spans) -> None:
    """Emit each segment. A member with keys has a function for each height, whose last row fills it up."""
    assert group.segment
    row, (keys, heights) = group.axes[-1], group.segment
    with segments(builder, [row], keys, line, const(heights[0])) as rows:
        for tensor, own in group.storage.items():
            view = builder.view(tensor)
            builder.place(tensor, replace(view, base=view.base - rows.lo * view.strides[own.positions[-1]]))
        for member in members:
            if member.keys is None:
                with builder.inside(nest.For(row, rows)):
                    emit_nest(builder, member, spans)
                continue
            builder.quote(*member.origins)
            (store,), given = member.stores, rows.hi - rows.lo
            for count, fewer in zip(heights, (*heights[1:], 0), strict=True):
                outline = nest.Outline(f"{store.target.name}_{count}")
                with builder.inside(nest.If((fewer < given) & (given <= count)), outline):
                    copies = [index(row.name, row.lo, row.hi) for _ in range(count)]
                    for at, copy in enumerate(copies):
                        builder.emit(nest.Bind(copy, minimum(rows.lo + at, rows.hi - 1) if at else rows.lo))
                    agreed = {key: rebind(key, {row: copies[0]}) for key in member.keys}
                    body = (replace(store, value=traverse.replace(store.value, agreed)),)
                    jam = nest.Jam(tuple({row: copy} for copy in copies), body)
                    builder.emit(*wrap(member, (jam,), spans))
