"""Where a weight file keeps the codes and the scales of the column `n`: formulas that read them."""

from __future__ import annotations

from abc import ABC, abstractmethod

from qcc.fuzz.generator import palette
from qcc.fuzz.generator.draft import Draft, Value
from qcc.fuzz.generator.expressions import infix, number
from qcc.fuzz.generator.palette import named
from qcc.ir.types import I32

_POWERS_OF_THREE = "const powers: i32[5] = [1, 3, 9, 27, 81]"
_INTERLEAVED = "const order: i32[8] = [0, 4, 1, 5, 2, 6, 3, 7]"


class Layout(ABC):
    """A column is `length` weights in `blocks` blocks of `size`."""

    length: str
    blocks: str

    def __init__(self, draft: Draft, size: int) -> None:
        self.draft, self.file, self.size = draft, draft.file, size

    @abstractmethod
    def code(self, k: str) -> Value: ...

    @abstractmethod
    def scale(self, block: str) -> Value: ...

    @abstractmethod
    def subscale(self, group: str, groups: int) -> Value:
        """Gives the integer scale of one of a block's `groups`."""

    def finish(self) -> None:  # noqa: B027
        """Completes the tensors' shapes, once all fields have been read."""

    def declare(self, declaration: str) -> None:
        if declaration not in self.file.declarations:
            self.file.declarations.append(declaration)

    def meaning(self, field: Value, bits: int, zero: Value | None) -> Value:
        """Gives the number that an unsigned field stands for."""
        file = self.file
        books = {"table": 3, "book": 1.5, "float": 1.5 * (bits == 4)} if bits in (2, 4) and not zero else {}
        match file.weighted({"offset": 6, "plain": 3 * (not zero), **books}):
            case "table":
                name, type_ = palette.table(file, "int" if file.chance(0.8) else "float", 1 << bits)
                return Value(f"{name}[{field.text}]", type_)
            case "book":
                book = palette.own_code_book(file, 1 << bits)
                return Value(f"bitcast({book.name}, u{bits}({field.text}))", book)
            case "float":
                return Value(f"bitcast(e2m1, u4({field.text}))", named("e2m1"))
            case "offset":
                field = infix(field, "-", zero or number(file.pick((1 << bits - 1,) * 4 + (1, 3))))
        narrow = named("i8" if bits < 8 else "i16")
        return Value(f"{narrow.name}({field.text})", narrow) if file.chance(0.6) else field


class Blocks(Layout):
    """Each block is some bytes, with its fields one after another."""

    def __init__(self, draft: Draft, size: int) -> None:
        super().__init__(draft, size)
        self.blocks, self.length = draft.dim("NB"), f"{size} * NB"
        if self.file.chance(0.5):
            draft.require(f"{draft.dim('K')} == {self.length}")
            self.length = "K"
        self._is_flat = self.file.chance(0.1)
        self._bytes = draft.add("w", named("u8"), ())
        self._used = 0

    def finish(self) -> None:
        width = self._used + self.file.pick((0, 0, 0, 1))
        self._bytes.shape = ("N", f"{width} * NB") if self._is_flat else ("N", "NB", str(width))
        if self._is_flat:
            self.file.declarations.append(f"const width: i32 = {width}")

    def _take(self, count: int) -> int:
        self._used += count
        return self._used - count

    def _byte(self, block: str, offset: str | int) -> str:
        place = (f"{block} * width + {offset}",) if self._is_flat else (block, str(offset))
        return self._bytes.at("n", *place).text

    def _field(self, at: str, count: int, bits: int) -> Value:
        """Reads field `at` of a block's `count`. A run of fields lies in as many bytes, at one shift."""
        block, place, fields = f"{at} // {count}", f"{at} % {count}", 8 // bits
        start = self._take(-(-count // fields))
        if bits == 8:
            return Value(self._byte(block, f"{start} + {place}"), named("u8"))
        run = self.file.pick(
            [run for run in (1, 1, 4, 8, 16, 16, 32, 32, 64) if run == 1 or run * fields <= count]
        )
        offset = f"{place} // {run * fields} * {run} + {at} % {run}" if run > 1 else f"{place} // {fields}"
        shift = f"{place} // {run} % {fields} * {bits}"
        shift = f"{8 - bits} - {shift}" if self.file.chance(0.1) else shift
        return Value(f"{self._byte(block, f'{start} + {offset}')} >> {shift} & {(1 << bits) - 1}", I32)

    def _planes(self, at: str, count: int, low: int, high: int) -> Value:
        below, above = self._field(at, count, low), self._field(at, count, high)
        if self.file.chance(0.5):
            return infix(below, "|", infix(above, "<<", number(low)))
        return infix(below, "+", infix(number(1 << low), "*", above))

    def code(self, k: str) -> Value:
        file, size = self.file, self.size
        zero = self._field(f"({k} // {size})", 1, file.pick((4, 4, 2))) if file.chance(0.12) else None
        match file.weighted({"field": 10, "planes": 5, "byte": 3, "base 3": 1, "straddling": 1}):
            case "field":
                bits = file.pick((1, 2, 2, 4, 4, 4, 4, 4, 8))
                return self.meaning(self._field(k, size, bits), bits, zero)
            case "planes":
                low, high = file.pick(((2, 1), (4, 1), (4, 2)))
                return self.meaning(self._planes(k, size, low, high), low + high, zero)
            case "byte":
                type_ = named(file.weighted({"i8": 6, "e4m3": 2, "e5m2": 1}))
                return Value(f"bitcast({type_.name}, {self._field(k, size, 8).text})", type_)
            case "base 3":
                self.declare(_POWERS_OF_THREE)
                byte = self._byte(f"{k} // {size}", f"{self._take(-(-size // 5))} + {k} % {size} // 5")
                return Value(f"(({byte} * powers[{k} % {size} % 5] & 255) * 3 >> 8) - 1", I32)
        bits = file.pick((3, 5, 6))
        start, bit = self._take(size * bits // 8 + 1), f"{k} % {size} * {bits}"
        low_byte, high_byte = (self._byte(f"{k} // {size}", f"{start + at} + {bit} // 8") for at in (0, 1))
        field = Value(f"({low_byte} | {high_byte} << 8) >> {bit} % 8 & {(1 << bits) - 1}", I32)
        return self.meaning(field, bits, zero)

    def scale(self, block: str) -> Value:
        type_ = named(self.file.weighted({"f16": 6, "bf16": 1, "e8m0": 2, "e4m3": 1}))
        start = self._take(type_.bits // 8)
        bits = self._byte(block, start)
        if type_.bits == 16:
            bits = f"u16({bits} | {self._byte(block, start + 1)} << 8)"
        return Value(f"bitcast({type_.name}, {bits})", type_)

    def subscale(self, group: str, groups: int) -> Value:
        match self.file.weighted({"nibble": 2, "planes": 2, "signed": 2, "split": 2 * (groups == 8)}):
            case "nibble":
                return self._field(group, groups, 4)
            case "planes":
                return infix(self._planes(group, groups, 4, 2), "-", number(32))
            case "signed":
                return Value(f"bitcast(i8, {self._field(group, groups, 8).text})", named("i8"))
        # The last four keep their top bits in the bytes of the first four.
        start, block, at = self._take(8), f"{group} // 8", f"{group} % 8"
        own, earlier = self._byte(block, f"{start} + {at}"), self._byte(block, f"{start} + {at} - 4")
        return Value(f"where({at} < 4, {own} & 63, {own} & 15 | {earlier} >> 6 << 4)", I32)


class Words(Layout):
    """Codes, scales and zero points each have a tensor. Words are packed along either axis."""

    def __init__(self, draft: Draft, size: int) -> None:
        super().__init__(draft, size)
        self.length, self.blocks = draft.dim("K"), f"cdiv(K, {size})"
        if self.file.chance(0.7):
            draft.require(f"K % {size} == 0")
        self._columns_last = self.file.chance(0.5)

    def _stored(self, stem: str, type_name: str, column: tuple[str, str], along: tuple[str, str]) -> Value:
        subscripts, extents = zip(*((along, column) if self._columns_last else (column, along)), strict=True)
        return self.draft.add(stem, named(type_name), extents).at(*subscripts)

    def _field(self, stem: str, at: str, extent: str, bits: int) -> Value:
        column, word = ("n", "N"), self.file.pick(("i32", "i32", "u32", "u8"))
        fields = named(word).bits // bits
        if fields == 1 or self.file.chance(0.25):
            return self._stored(stem, f"u{bits}", column, (at, extent))
        if self.file.chance(0.35):
            stored = self._stored(stem, word, (f"n // {fields}", f"cdiv(N, {fields})"), (at, extent))
            position = f"n % {fields}"
        else:
            stored = self._stored(stem, word, column, (f"{at} // {fields}", f"cdiv({extent}, {fields})"))
            position = f"{at} % {fields}"
        if fields == 8 and self.file.chance(0.3):
            self.declare(_INTERLEAVED)
            position = f"order[{position}]"
        return infix(infix(stored, ">>", Value(f"{position} * {bits}", I32)), "&", number((1 << bits) - 1))

    def code(self, k: str) -> Value:
        bits, zero = self.file.pick((2, 4, 4, 4, 4, 8)), None
        if self.file.chance(0.5):
            block = f"{k} // {self.size}"
            if self.file.chance(0.15):
                block = self.draft.add("w_group", I32, ["K"]).at(k).text
            zero = self._field("zero", block, self.blocks, bits)
            zero = infix(zero, "+", number(1)) if self.file.chance(0.3) else zero
        return self.meaning(self._field("w", k, "K", bits), bits, zero)

    def scale(self, block: str) -> Value:
        type_name = self.file.weighted({"f16": 4, "f32": 3, "bf16": 1, "e8m0": 1, "e4m3": 1})
        column = ("n // 16", "cdiv(N, 16)") if self.file.chance(0.1) else ("n", "N")
        return self._stored("s", type_name, column, (block, self.blocks))

    def subscale(self, group: str, groups: int) -> Value:
        return self._field("s", group, f"cdiv(K, {self.size // groups})", self.file.pick((4, 8)))
