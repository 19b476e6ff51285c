"""The grammar of generated programs, as templates.

`$name` is a hole, filled by the rule of that name. `#` becomes a number that makes a name fresh, and a
hole with a capital letter may read the fresh names of its template: `i#` is an integer, `v#` a float, and
`j#` an index below 10 that depends on no traced value. A template listed twice is drawn twice as often,
and the first of each rule is what a failure shrinks to.

Every loop is bounded, every index is in range, and no rule lets a number grow faster than the iteration
count, so that a difference is a fault and not an overflow.
"""

# Of the arguments, `s` is static. `arr` and `state` are there to be mutated.
PARAMETERS = ["n", "m", "x", "ks", "xs", "s", "arr", "state"]

# What a name starts as. A program defines only the names that it uses, in this order.
VARIABLES = {
    "a": ["0", "n", "m + 1"],
    "b": ["1", "m", "s"],
    "c": ["2", "ks[0]", "0"],
    "u": ["0.0", "x", "0"],
    "w": ["0.5", "xs[1]", "x"],
    "flag": ["False", "n > 2", "True"],
    "prev": ["None"],
    "mode": ["'up'"],
    "op": ["abs"],
    "vec": ["0.0", "np.ones(10)"],
    "box": ["{'p': 0, 'q': 1}", "{'q': n, 'p': 2}"],
    "same": ["box"],
    "row": ["[0, 1, 2]", "[n, 1, m]"],
    "same_row": ["row"],
    "obj": ["SimpleNamespace(k=0, f=1.0)", "SimpleNamespace(k=m, f=x)"],
    "buf": ["np.zeros(4, np.int32)", "np.array(ks[:4])"],
    "alias": ["buf", "buf", "buf.copy()"],
    "view": ["buf[1:]", "buf[::-1]"],
    "out": ["np.zeros(10)", "np.array(xs)"],
    "grid": ["np.zeros((3, 4), np.int32)"],
    "line": ["grid[1]", "grid[n % 3]"],
    "front": ["np.arange(3)"],
    "back": ["np.array(ks[:3])"],
    "pair": ["(0, 1)", "(n, m)"],
    "scope": ["Scope()"],
    "peek": ["lambda: a", "lambda: b - c"],
}

# How the result shows a mutable variable, if the program has it.
OBSERVED = {
    "box": "box",
    "row": "row",
    "obj": "(obj.k, obj.f)",
    "buf": "buf",
    "out": "out",
    "grid": "grid",
    "front": "front",
    "pair": "pair",
    "arr": "arr[0] + 7 * arr[3]",
    "state": "state['k']",
    "vec": "vec + np.zeros(10)",
    "scope": "scope.count",
}

SUPPORT = {
    "np": "import numpy as np",
    "itertools": "import itertools",
    "SimpleNamespace": "from types import SimpleNamespace",
    "Scope": """
class Scope:
    count = 0
    def __enter__(self):
        self.count += 1
    def __exit__(self, kind, error, trace):
        self.count += 10 if kind is None else 100
        return kind is KeyError
""",
}


def _each(text: str) -> list[str]:
    """Templates are separated by ` ; ` or by a blank line."""
    return [each.strip() for part in text.split("\n\n") for each in part.split(" ;") if each.strip()]


# Rules that end soon. Those with the same name in NESTED are drawn too, while there is depth to spare.
FLAT = {
    "a": _each("a ; b ; c"),
    "u": _each("u ; w"),
    "digit": _each("0 ; 1 ; 2 ; 3 ; 4 ; 5"),
    "level": _each("0.1 ; -0.3 ; 0.6 ; 1.3"),
    "less": _each("< ; > ; <= ; >="),
    "compare": _each("< ; > ; <= ; >= ; == ; !="),
    "int": _each("$digit ; $a ; $a ; $a ; $a ; n ; m ; s ; $place ; $place ; ks[$digit] ; peek()"),
    "float": _each("x ; $u ; $u ; $u ; 0.5 ; xs[$digit] ; obj.f ; out[$digit]"),
    "place": _each("""
        box['p'] ; same['p'] ; box['q'] ; row[0] ; same_row[-1] ; row[$a % 3] ; obj.k ; state['k'] ;
        buf[1] ; buf[$a % 4] ; alias[n % 4] ; view[0] ; view[$a % 3] ; arr[$a % 4] ;
        grid[$a % 3, $digit % 4] ; grid[1][$a % 4] ; line[2] ; front[$a % 3] ; back[0]"""),
    "cond": _each("""
        n > $digit ; m % 2 == 0 ; x > $level ; $int $compare $int ; $int $compare $int ; $a % 3 == 1 ;
        $float $less $level ; flag ; s > 1 ; $a % 2 ; mode == 'up' ; prev is None ; $int in (1, 2, 5)"""),
    "bound": _each("n ; m ; 3 ; 10 ; $a % 4 ; $a % 12"),
    "long": _each("10 ; 10 ; 9 ; 1, 10 ; 9, -1, -1 ; 2"),
    "span": _each("n ; 3 ; 12 ; m, n ; n, 0, -2 ; 1, n, 3"),
    "targets": _each("""
        v# in xs ; i# in ks ; j#, v# in enumerate(xs) ; i#, v# in zip(ks, xs) ; i# in reversed(ks) ;
        v# in xs[:2] ; i# in (1, n, 3) ; i# in list(row) ; j#, i# in enumerate(ks[1:], 1)"""),
    "error": _each("ValueError('bad') ; ValueError(f'bad {$a}') ; KeyError('key')"),
    "statement": _each("""
        $a = $int % 17 ; $a = $int % 17 ; $a += 1 ; $a += $int % 5 ; $a = $digit ; $a = $a ; a, b = b, a ;
        a, b, c = b, c, $int % 7 ; $u = $float ; $u = $float ; $u += xs[$digit] * x ; $u *= 0.5 ;
        flag = $cond ; flag = not flag ; $place = $int % 11 ; $place = $int % 11 ; $place += $int % 3 ;
        $place += 1 ; obj.f = $float ; out[$int % 10] = $float ; buf[:2] = $int % 9 ; alias += 1 ;
        row[0], same_row[1] = row[1], same_row[0] ; box.update(q=$int % 7) ; prev = $int % 7 ; prev = None ;
        mode = 'down' ; op = lambda k: k % 5 + 1 ; vec = 0.5 * vec + x * np.asarray(xs) ;
        print('at', #, $int) ; print(f'{$a:3d} and {$a}') ; assert $cond or $cond, 'failed #' ;
        row.reverse() ; front, back = back, front ; pair = (pair[1], $int % 7) ; a, b = pair ;
        buf[buf > $digit] = 1 ; grid[$a % 3] = buf ; same_row = [$a % 7, 1, 2] ; front = front[::-1] % 5 + 1 ;

row.append($int % 7)
$a = row.pop(0)

scratch = $junk
scratch = $int % 5
$a += scratch

scratch = $junk"""),
    "junk": _each("'text' ; (x, n) ; None ; [a]"),
    # What the optimiser looks for in a loop, and near misses that it must leave alone.
    "kernel": _each("""
        out[$j] = xs[$j] * x ; out[$j] = $float ; out[9 - $j] += x ; out[$j] = 0.5 * out[$j - 1] + xs[$j] ;
        $a += ks[$j] ; $u += xs[$j] * x ; $u = min($u, xs[$j]) ; $a = max($a, ks[$j] - $j) ;
        buf[ks[$j] % 4] += 1 ; buf[ks[$j] % 4] = $j ; $u = 0.5 * $u + xs[$j] * x ; $a = ks[$j] ;
        out[$j] += xs[($j + 1) % 10] ; $u += out[9 - $j] ; buf[$j % 4] += ks[$j - 1] ;

if xs[$j] > $level:
    $a += 1

if xs[$j] < w:
    w, b = xs[$j], $j

if $cond:
    out[$j] = $float"""),
}

NESTED = {
    "int": _each("""
        ($int + $int) ; ($int - $int) ; ($int * $int % 13) ; ($int // 2) ; ($int if $cond else $int) ;
        ($int and $int) ; ($int or $int) ; min($int, $int) ; abs($int) ; int($cond) ; op($int) ;
        ((not $cond) + (not $cond)) ; ks[$int % 10] ; (c := $int % 7) ; ($a if prev is None else prev) ;
        (sum(row) % 19) ; max(same_row) ; (buf.sum() % 19) ; pair[$a % 2] ; (sum(box.values()) % 19) ;
        (sum([$Int for j# in range(10)]) % 19) ; (sum($Int for i# in ks[:3] if $Cond) % 19)"""),
    "float": _each("""
        (0.5 * ($float + $float)) ; (0.5 * ($float - $float)) ; ($float * x) ; ($float * xs[$int % 10]) ;
        (-$float) ; ($float + 0.25) ; ($int % 5 * 0.25) ; ($float if $cond else $float) ;
        max($float, $level)"""),
    "cond": _each("""
        ($cond and $cond) ; ($cond or $cond) ; (not $cond) ; $int $less $int $less $int ;
        (prev is not None and prev > $int) ; any($Cond for i# in ks[:3])"""),
    "statement": _each("""
if $cond:
    $block

if $cond:
    $block
else:
    $block

if $cond:
    $block
elif $cond:
    $block
else:
    $block

if $cond:
    $block
    $jump

for i# in range($bound):
    $Loop
$else

for j# in range($long):
    $Loop
$else

for $a in range($span):
    $loop
$else

for $targets:
    $Loop
$else

i# = 0
while i# < $bound:
    i# += 1
    $Loop
$else

i# = $bound
while i# > 0 and $Cond:
    i# -= 1
    $Loop
$else

i# = 0
while True:
    if (i# := i# + 1) > $bound:
        break
    $Loop

for i# in itertools.count():
    if i# >= $bound:
        break
    $Loop

for j# in range($long):
    $Kernel

for j# in range(10):
    $Kernel
    $Kernel

carried# = 0
for i# in range($bound):
    $a += carried#
    if $Cond:
        carried# = $Int % 5
        continue
    $Loop
    carried# = i# % 3

stage# = 0
try:
    if $cond:
        stage# = 1 + $int % 3
    if $cond:
        raise $error
    $block
except (ValueError, KeyError):
    $a += stage#

v# = 4 * abs(x)
while v# > 0.3:
    v# /= 2
    $Loop

items# = [$float]
for j# in range($long):
    items#.append(0.5 * items#[-1] + xs[j#] * x)
    $Calm
$u = items#[-1] - items#[1] / len(items#)

def inner#(i#=$int % 7):
    return $Int % 23
$block
$a = inner#()

items# = []
for $targets:
    $Calm
    items#.append($Float)
$u = 0.5 * items#[-1] + sum(items#) / 32

match $int % 5:
    case 0:
        $block
    case 1 | 2 if $cond:
        $block
    case i#:
        $Block

match $a % 2, $int % 3:
    case 0, i#:
        $Block
    case _, 1:
        $block

try:
    $block
    if $cond:
        raise $error
    $block
except ValueError:
    $block
$else

try:
    $block
finally:
    $calm

try:
    $block
    assert $cond, 'failed #'
except (AssertionError, KeyError) as error#:
    print(type(error#).__name__)
    $block
finally:
    $a += 1

with scope:
    $block

if $cond:
    late# = $int % 7
$block
if $cond:
    late# = 3
    del late#
try:
    $a = late#
except NameError:
    $a += 1"""),
}
