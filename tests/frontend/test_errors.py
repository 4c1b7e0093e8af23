"""Each error: what it says, where it points, and its hint. `$...$` marks the place."""

import re

import pytest

import qcc
from qcc.frontend import parse

PRELUDE = """
fn twice(v) = 2 * v
op add(a: f32[N], b: f32[N]) -> (c: f32[N]) { c[i] = a[i] + b[i] }
op swap(inout a: f32[N], inout b: f32[N]) { a[i] = b[i] }
op pair<X>(a: f32[*T, N], b: f32[*T] = 0) -> (c: X, d: X) {
    c = 1
    d = 2
}
op even<B = 2>(a: f32[N], b: f32[L] = 0) { require B % 2 == 0 }
format book = table(0, 1)
"""
SIGNATURE = "op f(x: f32[N], w: f32[M], q: i8[N, 4], scale: f32, inout z: f32[N]) -> (y: f32[N])"

IN_A_BODY = [
    # Syntax
    ("y[i] = x[i] +$\n$", "expected an expression, found the end of the line", "parentheses"),
    ("y[i] = x[i]$;$", "unexpected character ';'", "ends with its line"),
    ("y[i] = x[i] $@$ 2", "unexpected character '@'", "comment"),
    ("y[i] = x[i] *$*$ 2", "expected an expression", "no power operator"),
    ("y[i] $*$= 1", "expected", "in full"),
    ("y[i] = (x[i] + 1 $}$", "expected an operator or ')'", "has no ')' yet"),
    ("y[i] = (x[i] + 1  # )\n$s$ = 1", "expected an operator or ')'", "the '(' on line 2 has no ')' yet"),
    ("y[i] = x[$:$]", "expected an expression", "subscripts look like"),
    ("let $s$ = 1", "expected", "a statement looks like"),
    ('s = i8(1, round = $"floor"$)', "expected an expression", "round = floor"),
    ("y[i] = q[i]$[$0]", "expected", "one pair of brackets"),
    ("y[i] = x[i] $as$ f32", "expected", "a cast looks like"),
    ("while $N$ > 0 { z[i] = 0 }", "expected", "a loop looks like"),
    ("for i in 0..N$:$", "expected", "a loop looks like"),
    ("for i in 0..N\n$z$[i] = 0", "expected '{'", "a loop looks like"),
    ("for i in $range(N)$ { z[i] = 0 }", "this is not a range", "lo..hi"),
    ("for $i in block(0, 4)$ { z[i] = 0 }", "no axis to take blocks of", "lo..hi"),
    ("for i in 0..$scale$ { z[i] = 0 }", "a bound is an integer", "cast it"),
    ("for $x$ in 0..N { z[0] = 0 }", "x is already a tensor", "another name"),
    ("for i in 0..N { for $i$ in 0..N { z[i] = 0 } }", "i is already a scalar", "another name"),
    ("for i in 0..N { $i$ = 0 }", "i is a loop's index", "another name"),
    ("for i in 0..N { v[$i$] = x[i] }", "i is already a loop's index", "all of it before the loop"),
    ("for i in 0..$=$N { z[i] = 0 }", "expected an expression", "stops before hi"),
    ("for i in 0..N { break$\n$}", "expected", "runs all its rounds"),
    ("s$:$ f32 = 0", "expected", "takes the type of its value"),
    ("y[i] = $x[i]$ ^ 2", "^ takes integers, but this is f32", "no power operator"),
    ("s = 0\nfor i in 0..N { s = $max(s, x[i])$ }", "s is i32, but this is f32", "define s as f32(...), or"),
    ("for i in 0..N { $y$[i] = 0 }", "cannot be defined in a loop", "before the loop"),
    ("for i in 0..N { s = x[i] }\ny[k] = $s$", "s lives only inside its loop", "before the loop"),
    ("for i in 0..N { $require N > 1$ }", "cannot stand in a loop", "move it out"),
    ("".join(f"for i{n} in 0..2 {{ " for n in range(8)) + "$for$ j in 0..2 {", "8 nested loops", "merge"),
    ("$y$[i] += x[i]", "y has no value to add to", "define all of y first"),
    ("$x$[i] += 1", "x is an input", "inout"),
    ("s = 0\n$s += scale$", "s is i32, but the sum is f32", "define s as f32(...), or cast the term"),
    ("s = f16(0)\n$s += 1$", "s is f16, but the sum is f32", "add up in"),
    ("$if$ N > 0 { y[i] = 0 }", "expected a statement", "where("),
    ("return $x$", "expected", "assign each result"),
    ("assert $N$ > 0", "expected", "require"),
    ("y[i] = $1f$", "this is not a number", "1e-5"),
    ("y[i] = f32(0 < i $<$ 2)", "comparisons do not chain", "a < b and b < c"),
    ("y[i] = x[i] if i > 0 $else$ 0", "expected", "where("),
    ("$in$ = 1", "expected a statement", "keyword"),
    ("s = sum[$k + 1$](x[k])", "a reduction names its index", "sum[k]"),
    ("s = sum[k]($v = x[k]$)", "no named arguments", "in order"),
    ("s = sum[k in $N$](x[k])", "this is not a range", "lo..hi"),
    ("s = sum[k in $block(2)$](x[k])", "block takes", "block(b, 32)"),
    # Names
    ("y[i] = x[i] * $scael$", "unknown name scael", "did you mean scale?"),
    ("y[i] = $sqr$(x[i])", "unknown function sqr", "did you mean sqrt?"),
    ("y[i] = $int8$(x[i])", "unknown function int8", "did you mean i8?"),
    ("y[i] = $silu$(x[i])", "unknown function silu", "use std"),
    ("y[i] = x[$k$]", "unknown name k", "sum[k]"),
    ("s = x[$n$]", "unknown name n", "sum[n](...); or did you mean N?"),
    ("y[i] = $pow$(x[i], 2)", "unknown function pow", "exp2"),
    ("s = i8(1, round = $nearest$)", "round is one of", "round = even"),
    ("a, b = pair(x, $X = f32$)", "goes in angle brackets", "pair<X = f32>(...)"),
    ("y[i] = $sum$(x[i])", "sum is a reduction", "sum[k]"),
    ("s = $summ$[k](x[k])", "no reduction summ", "did you mean sum?"),
    ("y[i] = $y$[i]", "y is read before it is defined", "in order"),
    ("y[i] = $x$", "x is a tensor", "x[i]"),
    ("y[i] = $x$(i)", "cannot be called", "square brackets"),
    ("y[i] = $twice$", "twice is a function", "twice(...)"),
    ("y[i] = $N[i]$", "N is a dimension, so it takes no subscripts", "tensor"),
    ("y[i] = $q[i]$", "q has 2 axes, but is given 1 subscript", "q[i, j]"),
    ("y[i] = $scale[i]$", "scale is a scalar", "write scale"),
    ("$x$[i] = 0", "x is an input", "inout x"),
    ("$N$ = 1", "N is a dimension, so it cannot be assigned", "another name"),
    ("$f16$ = 1", "f16 is a type", "another name"),
    ("s = i8.$maximum$", "no attribute maximum", "max"),
    ("s = $x$.max", "x is a tensor, not a type", "f32"),
    # Types
    ("y[i] = $q[i, 0] + 1$", "y is f32, but this is i32", "f32(...)"),
    ("y[i] = $16777217$", "cannot hold 16777217", "f32(...)"),
    ("s = i8(1)\ns = $scale$", "s is i8, but this is f32", "round and saturate"),
    ("s = f16(1)\ns = $0.1$", "cannot hold 0.1", "f16(...)"),
    ("s = f16(1)\ns = $bf16(scale)$", "s is f16, but this is bf16", "f16(...)"),
    ("s = bf16(1)\ns = $i16(scale)$", "s is bf16, but this is i16", "bf16(...)"),
    ("s = e4m3fnuz(1)\ns = $e2m1(scale)$", "but this is e2m1", "e4m3fnuz(...)"),
    ("s = true\ns = $N$", "s is bool", "!= 0"),
    ("s = $scale + 1$ >> 2", ">> takes integers, but this is f32", "i32(...)"),
    ("s = N % $2.0$", "% takes integers", "i32(...)"),
    ("s = ~$scale$", "~ takes an integer", "i32(...)"),
    ("s = cdiv(N, $scale$)", "cdiv takes integers", "i32(...)"),
    ("s = x[$N / 2$]", "a subscript is an integer", "write //"),
    ("s = 1 << $46$", "an i32 shifts by 0 to 31", "i64(1)"),
    ("s = N >> $64$", "an i64 shifts by 0 to 63", "modulo"),
    ("s = $9223372036854775808$", "does not fit in an i64", "point"),
    ("s = bitcast(u16, $scale$)", "u16 has 16 bits and this f32 has 32", "cast it"),
    ("s = bitcast($1$, scale)", "takes a type first", "bitcast(u32, v)"),
    ("s = $i8()$", "a cast takes one value", "i8(v)"),
    ("s = i8(1, $2$)", "a cast takes one value", "round ="),
    ("s = i8(1, $rond = even$)", "no option rond", "did you mean round?"),
    ("s = i8(1, round = $flor$)", "round is one of", "did you mean floor?"),
    ("s = i8(1, round = even, $round = even$)", "given twice", "remove"),
    ("s = i8(1, $saturate = false$)", "always saturates", "mask"),
    ("s = book(1, $round = ceil$)", "code book", "leave"),
    ("s = $max(scale)$", "max takes 2 arguments, not 1", "max[k]"),
    ("s = abs($v = 1$)", "no named arguments", "in order"),
    ("s = $dot[k](x[k])$", "dot takes 2 operands, not 1", "a, b"),
    ("s = argmax[i, $j$](q[i, j])", "one index", "inside"),
    # Ranges
    ("y[i] = $w[i]$", "the index i ranges over M here, but over N in y[i]", "require N == M"),
    ("v[$i$] = x[i + 1]", "never stands alone", "i in 0..N"),
    ("s = sum[$k in block(0, 2)$](k)", "no axis to take blocks of", "range"),
    ("s = sum[k in block(0, $0$)](x[k])", "must be positive", "32"),
    ("s = sum[$k$, k](x[k])", "named twice", "of its own"),
    ("s = x[$k in 0..2$]", "a range cannot be given here", "reduction"),
    ("v[$i in 1..N$] = 0", "starts at 0", "i in 0..n"),
    ("y[$i in 0..M$] = 0", "this range ends at M, but y's axis has N", "whole tensor"),
    ("v[i, $i$] = 0", "named twice", "of its own"),
    ("v[$scale$] = 0", "already a scalar", "another name"),
    ("y[$0$] = 0", "are new names", "define all of y first"),
    ("y[i] = 0 if $i > 0$", "cannot skip", "where("),
    ("z[i + $scalee$] = x[i]", "the index scalee never stands alone", "did you mean scale?"),
    ("s = $q[0, 2 + 2]$", "the subscript 4 is out of range", "start at 0"),
    ("$z[-1]$ = 0", "the subscript -1 is out of range", "do not wrap"),
    ("v[i, j in 0..i] = x[i]\ns = sum[$j$, i](v[i, j])", "never stands alone", "range"),
    ("v[i, j in 0..i] = x[i]\ny[i] = dot[j](x[j], $v[i, j]$)", "ranges over i here", "give the range"),
    # Calls
    ("$twice(1)$", "not used", "assign"),
    ("a, $b$ = 1", "several targets", "each"),
    ("s = $twice()$", "twice is missing v", "needs v"),
    ("s = twice(1, $2$)", "has 1 parameter, but is given 2", "it has v"),
    ("s = twice<$1$>(1)", "not an op", "ordinary arguments"),
    ("y[i] = $add(x, x)$", "cannot be part of an expression", "whole tensors"),
    ("y = add(x, $w$)", "add's b must have the shape [N], but w has [M]", "require"),
    ("$y$ = add(w, w)", "add gives the shape [M], but y has [N]", "require"),
    ("y = add(x, $x[0]$)", "takes a whole tensor", "pass its name"),
    ("y = add(x, $q$)", "b has 1 axis, but q has 2", "rank"),
    ("v[i] = q[i, 0]\ny = add(x, $v$)", "add's b is f32, but v is i8", "f32(...)"),
    ("v[i] = q[i, 0]\n$v$ = add(x, x)", "v is i8, but add gives f32", "i8(...)"),
    ("y = add(x, $bb$ = x)", "no parameter bb", "did you mean b?"),
    ("y = add(x, $a = x$)", "a is given twice", "remove"),
    ("y = add(a = x, $x$)", "cannot follow", "name"),
    ("y = add(x, x) if $N > 0$", "cannot have a condition", "new names"),
    ("$a, b = add(x, x)$", "add has 1 result, not 2", "c = add(...)"),
    ("a, $a$ = pair<f32>(x)", "a target twice", "of its own"),
    ("a, b = $pair(x)$", "nothing gives the compile-time parameter X", "pair<X = ...>"),
    ("a, b = pair<X = f32>(x, $x$)", "leading axes must be []", "ranks"),
    ("a, b = pair<X = $N$>(x)", "not a constant", "numbers"),
    ("even<B = $0.5$>(x, x)", "is an integer", "i32"),
    ("$even(x)$", "nothing gives the dimension L", "pass a tensor"),
    ("swap(z, $x$)", "x cannot be written", "copy"),
    ("swap(z, $z$)", "two inout arguments", "copy"),
    ("v[i, j in 0..i] = x[i]\na, b = pair<f32>($v$)", "ragged", "pad"),
]

IN_A_FILE = [
    ("$opp$ f() {}", "expected a declaration", "did you mean op?"),
    ("op f() {$$", "found the end of the file", "has no '}' yet"),
    ("op f $->$ (y: f32) {}", "expected '=' or '('", "an op looks like"),
    ("fn g(v) ${$ v }", "expected '='", "a fn looks like"),
    ("op f(x$)$ {}", "expected ':'", "an op looks like"),
    ("op f(x: f32[$..$., K]) {}", "expected an expression", "[*T, K]"),
    ("format t = table($[$0, 1])", "expected an expression", "a format looks like"),
    ("$import$ std", "expected a declaration", "use std"),
    ("op f(x: $f64$) {}", "no type f64", "the types are bool,"),
    ("use $numpy$", "no library numpy", "use std"),
    ("use $“$a.q”", "left double quotation mark", "curly quote"),
    ("op f()$\u00a0${}", "no-break space", "plain space"),
    ("fn g($é$) = 1", "U+00E9", "ASCII"),
    ("fn g(v) = v\nfn $g$(v) = v", "g is declared twice", "rename"),
    ("fn g(v, $v$) = v", "v is declared twice", "rename"),
    ("fn $i8$(v) = v", "i8 is a type", "another name"),
    ("fn g(value) = $valeu$", "unknown name valeu", "did you mean value?"),
    ("fn g(v) = h(v)\nfn h(v) = $g(v)$", "recursion", "g -> h -> g"),
    ("op f(x: f32) -> (y: f32) { y = $f(x)$ }", "recursion", "f -> f"),
    ("op g = $h$\nop h = g", "recursion", "g -> h -> g"),
    ("op g = h\nop h() { $g()$ }", "recursion", "g -> g"),
    ("op first() {}\nop g = $frist$", "unknown op frist", "did you mean first?"),
    ("op g = $rms_norm$", "unknown op rms_norm", "use std"),
    ("fn h(v) = v\nop g = $h$", "h is not an op", "uses it"),
    ("op f<B>() {}\nop g = f<B = 1>\nop h = g<$B$ = 2>", "g has no compile-time parameter B", "none"),
    ("op f<B>() {}\nop g = f<B = $C$>", "unknown name C", "define it"),
    ("const a = b\nconst b = $a$", "recursion", "a -> b -> a"),
    ("op f(x: f32) -> ($x$: f32) {}", "x is declared twice", "rename"),
    ("op f($out$: f32) {}", "cannot be called out", "out="),
    ("op f(x: $float32$) {}", "no type float32", "did you mean f32?"),
    ("op f(x: $T$) {}", "no type T", "op f<X>"),
    ("op f(x: f32[2 + $K$]) {}", "the dimension K stands alone in no input's shape", "K: i64"),
    ("op f(x: f32[Rows]) -> (y: f32[$rows$]) {}", "stands alone", "did you mean Rows?"),
    ("op f(x: f32[N, $*T$]) {}", "only the first axis", "[*T, H]"),
    ("op f<T = 2>(x: f32[*$T$]) {}", "only a dimension can have a *", "name"),
    ("op f(x: f32[$-1$]) {}", "cannot be negative", "0 or more"),
    ("op f(x: f32[$0.5$]) {}", "a dimension is an integer", "i32"),
    ("op f(n: i32[1], x: f32[$n[0]$]) {}", "only numbers, dimensions and scalar inputs", "body"),
    ("op f(n: i8 = $128$) {}", "cannot hold 128", "i8(...)"),
    ("op f(inout n: i8 = $1$) {}", "cannot have a default", "caller"),
    ("op f() -> (y: i8 = $1$) {}", "cannot have a default", "body"),
    ("op f() -> (inout $y$: i8) {}", "cannot be inout", "parameter"),
    ("op f() -> ($total$: i8) { totl = 1 }", "the result total is never defined", "totl"),
    ("op f<X>(x: X[N]) -> (y: i8[N]) { y[i] = $x[i] / 2$ }", "y is i8, but this is f32", "i8(...)"),
    ("const c = $[1]$", "a list needs a shape", "type[size]"),
    ("const c: i8[2] = $[1]$", "has 1 item, but its axis has 2", "shape"),
    ("const c: i8[1] = $1$", "expected a list", "[a, b"),
    ("const c: i8[1] = [$[1]$]", "expected a number", "shape"),
    ("const c: i8[1] = [$1.5$]", "cannot hold 1.5", "i8(...)"),
    ("const c: i8[*$T$] = [1]", "fixed shape", "remove"),
    ("const c: i8[1] = [1]\nconst d = $c[1]$", "out of range", "start at 0"),
    ("const c = $sum[k in 0..3](k)$", "not a constant", "numbers"),
    ("format t = $tabel$(1)", "float(...) or table(...)", "did you mean table?"),
    ("format t = $table()$", "1 to 256 values", "table("),
    ("format t = table($a = 1$)", "no named arguments", "order"),
    ("format t = table($inf$)", "finite", "NaN"),
    ("format t = $float(exp = 3, man = 4)$", "missing bias, special", "needs"),
    ("format t = float(3, 4, 3, $iee$)", "special is one of", "did you mean ieee?"),
    ("format t = float($0$, 4, 3, none)", "exponent bits", "float("),
    ("format t = float(8, $10$, 127, ieee)", "at most 16 bits", "float("),
    ("format t = float(3, $0$, 3, ieee)", "needs a mantissa bit", "special"),
    ("format t = $float(1, 0, 0, special = fn)$", "no finite value", "bits"),
    ("format t = $float(1, 0, 0, fn)$", "no finite value", "bits"),
    ("format t = float(8, 1, $127$, none)", "f32 cannot hold", "bias"),
    ("export e = $ad$", "unknown op ad", "did you mean add?"),
    ("export e = $twice$", "only an op", "write an op"),
    ("export e = pair<X = $3$>", "X must be a type", "f32"),
    ("export e = even<B = $f32$>", "B must be an integer", "default is 2"),
    ("export e = pair<$Y$ = f32>", "no compile-time parameter Y", "it has X"),
    ("export e = add $bnd$(a)", "expected bind", "bind(w)"),
    ("export e = add bind($w$)", "no parameter w", "inputs"),
    ("export e = add bind(a, $a$)", "bound twice", "remove"),
    ("export e = swap bind($a$)", "cannot be bound", "inputs"),
    ("export e = add\nop f(x: f32[N]) { y = $e$(x, x) }", "e is an export", "call the op"),
]


def error_of(text):
    with pytest.raises(qcc.CompileError) as caught:
        parse(text, "ops.q").check()
    return str(caught.value)


def check(marked, message, hint):
    before, place, after = marked.split("$")
    head, line, carets, advice = error_of(before + place + after).split("\n")[:4]
    number, column = before.count("\n") + 1, len(before.rpartition("\n")[2])
    assert re.fullmatch(rf"ops\.q:{number}:{column + 1}: error: .*{re.escape(message)}.*", head)
    assert line == (before + place + after).split("\n")[number - 1].replace("\u00a0", " ")
    assert carets == " " * column + "^" * max(len(place), 1)
    assert re.fullmatch(f"hint: .*{re.escape(hint)}.*", advice)


@pytest.mark.parametrize(("body", "message", "hint"), IN_A_BODY, ids=[case[0] for case in IN_A_BODY])
def test_in_a_body(body, message, hint):
    check(f"{SIGNATURE} {{\n{body}\n}}{PRELUDE}", message, hint)


@pytest.mark.parametrize(("text", "message", "hint"), IN_A_FILE, ids=[case[0] for case in IN_A_FILE])
def test_in_a_file(text, message, hint):
    check(f"{PRELUDE}{text}", message, hint)


def test_the_whole_message_with_the_calls_that_led_to_it():
    text = """fn low(v) = v & 15
op g<X>(x: X[N]) -> (y: i32[N]) { y[i] = low(x[i]) }
op f(x: f32[N]) -> (y: i32[N]) {
\ty = g(x)
}"""
    assert error_of(text).split("\n") == [
        "ops.q:1:13: error: & takes integers, but this is f32",
        "fn low(v) = v & 15",
        "            ^",
        "hint: cast it, as in i32(...)",
        "note: called at ops.q:2:42: low(x[i])",
        "note: called at ops.q:4:6: g(x)",
    ]


def test_a_path_is_not_taken_for_text_or_text_for_a_path():
    with pytest.raises(qcc.CompileError, match=r"qcc\.load takes one"):
        qcc.compile("kernels/ops.q")
    with pytest.raises(qcc.CompileError, match=r"qcc\.compile takes a program's text"):
        qcc.load("op f() {}")


def test_a_library_is_not_taken_for_text():
    assert "this file is not text" in error_of("\x7fELF\x02\x01\x01\0\0\0")


def test_a_require_that_a_call_cannot_meet():
    message = error_of(f"{PRELUDE}op f(x: f32[N]) {{ even<B = 3>(x, x) }}")
    assert "this is false for the arguments of the call" in message
    assert "hint: in this call, B = 3" in message


def test_carets_follow_tabs_and_long_lines_are_cut():
    assert error_of("op f() {\n\ts = \tt\n}").split("\n")[2] == "\t    \t^"
    _, line, carets, _ = error_of(f"op f() {{ s = {'1 + ' * 500}t{' + 1' * 500} }}").split("\n")
    assert len(line) < 200
    assert line[carets.index("^")] == "t"


@pytest.mark.parametrize(
    "text",
    [
        "op f<X>(x: X[N]) -> (y: u16[N]) { y[i] = bitcast(u16, x[i]) }",
        "op f<X, I>(x: X[N], at: I[N]) -> (y: u4[N]) { y[i] = bitcast(u4, x[at[i]]) }",
        "op f<F, Q>(x: f32) -> (y: f32) { y = F(x, Q.max, 3) }",
        "op f<F>(x: f32[N]) -> (y: f32[N]) { y = F(x) }",
        "op f<B>(x: f32[B]) -> (y: f32[7]) { y[i] = x[i] }",
        "op g<B>() { require B == 7 }\nop f<B>(x: f32[B]) { g<B>() }",
    ],
)
def test_an_op_that_needs_particular_parameters_is_left_for_its_call(text):
    assert parse(text).check() is None
