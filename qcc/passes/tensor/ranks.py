"""Rewrite an `argmax` or an `argmin` that has a rank as a load from a row of keys, sorted in place."""

from qcc.ir import expr as ir
from qcc.ir.expr import ZERO, Expr, Kind, index, is_ranked
from qcc.ir.facts import Facts
from qcc.ir.tensor import Check, Op, Stage, Statement
from qcc.ir.traverse import rewrite, substitute, walk
from qcc.ir.types import F32, I32, I64
from qcc.passes.access import materialize, outer_reductions, reads_data


def lower_ranks(op: Op) -> Op:
    """Afterwards ranks stand only in scatters such as `keys[t, r] = argmin[k](keys[t, k], rank = r)`."""
    if not any(map(is_ranked, walk(*(e for statement in op.body for e in statement.expressions)))):
        return op
    lowering = _Lowering(op)
    return op.with_body([part for statement in op.body for part in lowering.lowered(statement)])


class _Lowering:
    def __init__(self, op: Op) -> None:
        self._facts, self._ahead = Facts(op), list[Statement]()
        self._names = {tensor.name for tensor in (*op.arguments, *(stage.target for stage in op.stages))}
        self._names.update(tensor.name for statement in op.body for tensor in statement.reads)

    def lowered(self, statement: Statement) -> list[Statement]:
        if not isinstance(statement, Stage | Check):
            return [statement]
        self._ahead, done = [], dict[Expr, Expr]()

        def rule(node: Expr) -> Expr:
            if is_ranked(node) and node not in done:
                done[node] = self._sorted(node, statement)
            return done.get(node, node)

        reader = statement.map(lambda e: rewrite(e, rule))
        return [*self._ahead, reader] if done else [statement]

    def _sorted(self, node: Expr, within: Stage | Check) -> Expr:
        """Emit the keys of `node` and their sort. Return what reads its result from them."""
        over, key, rank = node.args
        places = {axis.attr: at for at, axis in enumerate(within.axes if isinstance(within, Stage) else ())}
        rows = sorted((key.free | over.free) - {over}, key=lambda row: _depth(row, places))
        axes, values = list[Expr](), dict[Expr, Expr]()
        for old in (*rows, over):
            lo, hi = substitute(old.lo, values), substitute(old.hi, values)
            length = hi if lo is ZERO else self._facts.simplify(hi - lo)
            if reads_data(length) or outer_reductions(length):
                length = ir.maximum(hi, lo) - lo
                used = [axis for axis in axes if axis in length.free]
                length = self._stored("length", length, used, within)
            axes.append(index(old.name, 0, length))
            values[old] = axes[-1] if lo is ZERO else lo + axes[-1]
        keys = self._stored("keys", substitute(_rising(key, node.attr == "argmax"), values), axes, within)
        last = ir.minimum(substitute(self._highest(rank, rows), values), axes[-1].hi - 1)
        own = (*axes[:-1], index("rank", 0, self._facts.simplify(last + 1)))
        position = ir.reduce("argmin", axes[-1], keys, own[-1])
        self._ahead.append(Stage(keys.tensor, own, own, position, within.origin, is_scatter=True))
        at = [row if row.lo is ZERO else row - row.lo for row in rows]
        exists = (rank >= 0) & (rank < keys.tensor.extent(len(rows), at))
        return ir.where(exists, over.lo + ir.load(keys.tensor, *at, rank, guarded=True), -1)

    def _highest(self, rank: Expr, rows: list[Expr]) -> Expr:
        """Return a bound on the ranks that are asked of one row."""
        for bound in (rank, *([rank.hi - 1] if rank.kind is Kind.INDEX else [])):
            if bound.free.issubset(rows) and not reads_data(bound) and not outer_reductions(bound):
                return bound
        return ir.const(self._facts.range(rank).hi)

    def _stored(self, noun: str, value: Expr, axes: list[Expr], within: Stage | Check) -> Expr:
        name = f"{within.target.name if isinstance(within, Stage) else 'check'}_{noun}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        stage, element = materialize(name, value, axes, within)
        self._ahead.append(stage)
        return element


def _depth(row: Expr, places: dict[object, int]) -> tuple[int, ...]:
    """Order a statement's axes first, and then other indices after those that their bounds use."""
    return places.get(row.attr, len(places)), len(row.free), row.attr[1]


def _rising(key: Expr, is_falling: bool) -> Expr:
    """Return an `i64` that is the less, the sooner `key` comes. NaNs come first."""
    if key.type != F32:
        return ir.convert(I64, key ^ -1 if is_falling else key)
    bits = ir.bitcast(I32, key)
    ordered = bits ^ (bits >> 31 & I32.max)
    return ir.convert(I64, ir.where(ir.equal(key, key), ordered ^ -1 if is_falling else ordered, I32.min))
