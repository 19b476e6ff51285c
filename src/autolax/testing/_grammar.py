"""The grammar of generated programs, as templates.

`$name` is a hole, filled by the rule of that name. `#` becomes a number that makes a name fresh, and a
hole with a capital letter may read the fresh names of its template: `i#` is an integer, `v#` a float, and
`j#` an index below 10 that depends on no traced value. A template listed twice is drawn twice as often,
and the first of each rule is what a failure shrinks to.

Every loop is bounded, and the numbers come in families, so that a difference is always a fault:

- `$int` and `$float` stay small. They mix Python's numbers with the arguments, which may be NumPy's or JAX's, so
  they are never a divisor, and their indices into an argument are in range.
- `$big` is always a Python int and `$real` a Python float, whose errors must happen. A `$real` is a multiple of
  2**-12 below 2**40, so its sums are exact in any order, in 64 bits and in no fewer.
- `z`, `bits` and `byte` are NumPy's, and wrap. `mixed` is any number, and is only asked for its value.
- What is rounded goes into `y`, which no condition reads.
"""

# Of the arguments, `s` is static. `arr` and `state` are there to be mutated.
PARAMETERS = ["n", "m", "x", "ks", "xs", "s", "arr", "state"]

# A direct call passes these too. An outer trace would make them JAX arrays, so it leaves them at their defaults.
KEYWORDS = {
    "ids": "np.array([3_000_000_001, 5, -(2**40) - 1, 0, 2**31, 2**41 + 3, -7])",
    "ts": "np.array([2**24 + 0.25, 0.0, -1.5, 2**-12, 2**25 - 2**-12, 3.0, -(2**24) - 0.75])",
    "small": "np.array([200, 3, 0, 100], np.uint8)",
    "direct": "False",
}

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
    "h": ["1", "3_000_000_019", "int(ids[0])", "int(n)", "2**31 - 9"],
    "g": ["0", "2**40 + 1", "int(m) - 3", "5 - 2**31"],
    "t": ["0.0", "2**24 + 0.25", "float(ts[0])"],
    "r": ["1.5", "float(m)", "float(ts[4])"],
    "y": ["0.0", "0.1", "1"],
    "z": ["np.int64(7)", "ids[0]"],
    "bits": ["np.uint64(88172645463325252)"],
    "byte": ["np.uint8(250)", "small[0]"],
    "mixed": ["0", "2**53 + 1", "False", "0.1", "300"],
    "bigs": ["[1, 0, 2]", "[2**40, int(n), -3]"],
    "sums": ["np.zeros(4)", "ts[:4].copy()"],
    "tags": ["np.zeros(4, int)", "np.array(ids[:4])"],
    "stack": ["[]", "[1, 2]", "[int(n)]"],
    "also_stack": ["stack"],
    "queue": ["collections.deque()", "collections.deque([(1, 0.5)], maxlen=3)"],
    "heap": ["[]", "[(2, 0)]"],
    "table": ["{}", "{1: 2}", "collections.Counter()", "collections.defaultdict(int)"],
    "seen": ["set()", "{(0, 1)}"],
    "groups": ["collections.defaultdict(list)"],
}

# How the result shows a variable, if the program has it. Only a direct call can return an int of 64 bits, and a
# float under the key 'exact' is compared at that precision.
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
    **{name: f"{name} if direct else {name} % 1_000_003" for name in ("h", "g", "z", "bits", "tags")},
    **{name: f"{{'exact': ({name}, {name} % 1)}}" for name in ("t", "r", "sums")},
    "y": "{'exact': y}",
    "stack": "stack if direct else sum(k * item for k, item in enumerate(stack, 1))",
    "queue": "list(queue) if direct else len(queue)",
    "heap": "heap if direct else sum(k * item[1] for k, item in enumerate(heap, 1))",
    "table": "list(table.items()) if direct else sum(k * item for k, item in table.items())",
    "seen": "sorted(seen) if direct else len(seen)",
    "groups": "sorted(groups.items()) if direct else sum(k * sum(items) for k, items in groups.items())",
    "byte": "byte",
    "bigs": "bigs if direct else sum(bigs) % 1_000_003",
    "mixed": "{'exact': (int(mixed) % 1_000_003, float(mixed) % 1, mixed if direct else 0)}",
}

SUPPORT = {
    "np": "import numpy as np",
    "collections": "import collections",
    "heapq": "import heapq",
    "itertools": "import itertools",
    "math": "import math",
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
    "key": _each("int($int) % 5 ; int($int) % 11 ; $digit"),
    "container": _each("""
        stack.append($key) ; also_stack.append($key) ; stack.extend([$key, 3]) ; $a = stack.pop() if stack else 0 ;
        $a = stack[$key] if len(stack) > 10 else len(stack) ; $a = sum(stack[-3:]) ; flag = $key in stack ;
        stack.sort() ; stack.insert(1, $key) ; $a = max(stack, default=0) ; $a = stack[-1] ;
        queue.append(($key, float(x))) ; queue.appendleft(($key, 0.25)) ; $a = queue.popleft()[0] if queue else 1 ;
        heapq.heappush(heap, ($key, $key)) ; heapq.heappush(heap, ($key, 1)) ;
        $a = heapq.heappop(heap)[1] if heap else 2 ;
        table[$key] = $key ; table[$key] = table.get($key, 0) % 7 + 1 ; $a = table.pop($key, 3) ; $a = table[$key] ;
        flag = $key in table ; $a = len(table) ; seen.add(($key, $key)) ; seen.discard(($key, 1)) ;
        flag = ($key, 1) in seen ; groups[$key].append($key) ; groups[$key] = stack[-2:] ; $a = len(groups[$key]) ;

if stack:
    stack[-1] = $key

while len(stack) > $digit:
    $a = stack.pop()

stack.extend([$Key for i# in ks if $Cond])"""),
    "h": _each("h ; g"),
    "t": _each("t ; r"),
    "few": _each("int($int) % 3 ; int($int) % 7 ; int($int) % 5 - 2 ; $h % 4"),
    "modulus": _each("1_000_000_007 ; 2**40 ; 4_294_967_311 ; -(2**33)"),
    "big": _each("$h ; $h ; $h ; int($int) ; int(ids[$digit]) ; 2**31 ; 3_000_000_019 ; -(2**35) ; $digit"),
    "real": _each("$t ; $t ; $t ; float(ts[$digit]) ; float($int) ; (2**24 + 0.25) ; 2**-12 ; 0.0"),
    "index": _each("$int ; $int % 8 ; $int % 5 ; -$int - 1 ; $int % 13 - 8 ; $int + 2 ; $h % 9"),
    "exact": _each("""
        $h = $big % $modulus ; $h = $big % $modulus ; $h = ($h * 31 + $big) % $modulus ; $h += int(ids[$digit]) ;
        $h -= 2**31 ; $h += 1 ; $h = $big % 2**31 * ($big % 2**31) % $modulus ; h, g = g, h ; $a = $big % 17 ;
        $t = $real % 2**25 ; $t = $real % 2**25 - 2**20 ; $t += float(ts[$digit]) ; $t -= 2**-12 ; $u = x * ($real % 2) ;
        y = 0.5 * y + 0.1 ; y = $real * 0.1 ; y = 2 ** ($few) ; y = math.fsum(ts[:3]) + math.hypot($real, 1) ;
        z = z * 6364136223846793005 + ids[$digit] ; z ^= z >> 7 ; z = max(z, ids[$int % 7]) ; z += $big ;
        z //= ids[$digit] % 3 ; $h = int(z) % $modulus ; bits ^= bits << np.uint64(13) ; bits = bits * 5 + 1 ;
        byte += small[$int % 4] ; byte = byte * 3 - 7 ; $a = int(byte) % 17 ; sums[$int % 4] += $real % 2**25 ;
        sums += ts[3:] ; tags[$int % 4] = $big ; tags = tags * 3 + z ; $h = int(tags.sum()) % $modulus ;
        mixed = $big ; mixed = $real ; mixed = bool($cond) ; mixed = small[$digit % 4] ; mixed = 2**53 + 1 + $h % 2 * 2 ;
        mixed = $big if $cond else $real ; mixed = ts[$digit] ; $h = int(mixed + 1) % $modulus ; $a += int(mixed % 2) ;
        $h += 2**29 ; $h = $h * 3 + 1 ; $h += int($int) ; h, g = g, (h + g) % 2**34 ; y += 0.01 ;
        mixed = np.float32(0.5) ;
        bigs[$int % 3] = $big ; $h = bigs[$int % 3] ; $h = max(bigs) % $modulus ; $h = math.gcd($big, 2**36 * 3) ;
        $guarded ; $guarded ; $guarded ; $guarded ; $guarded ; $guarded ; $guarded ; $guarded ; $wide ; $wide ; $wide ;
        print('big', $big) ; $risky ; $risky ; $risky ; $risky ; $risky ; $risky ; $risky ; $risky ;
        $caught ; $caught ; $caught ; $caught ; $caught ; $caught ; $caught ; $caught ; $caught ; $caught ;
        $window ; $window ; $window ; $window ; $window ;
        $overflow ; $overflow ; $overflow ; $overflow ; $overflow ; $overflow"""),
    "overflow": _each("$h = $huge % 1_000_000_007 ; print($huge % 7) ; $h = $huge // 2**40"),
    "huge": _each("""
        ($big % 2**36 * ($big % 2**36)) ; (($big + 2**31) * 2**24 * ($few)) ; (($h % 2**33) ** 2) ;
        (int(ids[$int % 7]) * ($h % 2**30 + 2**30)) ; ($big << 15 * ($h % 4)) ; (2**63 - 3 + int($int)) ;
        (-(2**63) + 2 - int($int)) ; ($h * $h if abs($h) < 2**31 else 1) ; (($few) ** ($h % 30))"""),
    "risky": _each("""
        $h = $big // ($few) % $modulus ; $h = $big % ($few) ; h, g = divmod($h, $few) ; y = $big / ($few) ;
        y = $real / $real ; $t = $real % ($few) ; $t = $real // ($few) % 2**25 ; y = ($few) ** ($few) ;
        y = $real ** -1 ; y = math.sqrt($real) ; y = math.log($real) ; y = math.exp($real % 1024) ;
        y = math.acos($few) ; y = math.log($big) ; $h = $h % 2**31 << $few ; $h = $whole($odd) % $modulus ;
        z = ids[$index] ; $t = float(ts[$index]) ; $a = buf[$index] % 17 ; buf[$index] = $int % 11 ;
        view[$index] += 1 ; grid[$index, $int % 5] = 1 ; out[$index * 2] = $float ; tags[$index] += z ;
        (arr if direct else buf)[$index] += 1 ; z = ids[[0, $index]].sum() ; z = ids.take($index) ;
        sums[np.array([1, $index])] = $real % 2**25 ; byte += $h % 300 ; buf[0] = $h % 2 * 2**31 ;
        $h = bigs[$index] ; $h = math.isqrt($big) ; $h = pow($big, $h % 9, $few)"""),
    "whole": _each("int ; round ; math.floor ; math.ceil"),
    "odd": _each(
        "$real ; math.inf if $cond else $real ; ts[$digit] / (ids[$digit] % 2) ; $real if $cond else math.nan"
    ),
    "caught": _each("""
try:
    $risky
except (ArithmeticError, IndexError, ValueError) as error#:
    print(type(error#).__name__)

try:
    $risky
    $a += 1
    $risky
except $kind:
    $h += 1

if $cond:
    $risky"""),
    # Bounds may remove these checks, or just fail to.
    "guarded": _each("""
i# = $index
if $edge $less i# $less $edge:
    z = ids[i#]

i# = $index
if i# $compare $edge:
    buf[i# - 3] += 1

k# = $few
if k# $compare $digit % 2:
    $h = $big // k# % $modulus

k# = $few
y = math.log(k#) if k# $less $digit % 2 else 2**k#

k# = $real
if k# $compare 0:
    y = math.sqrt(k#) + 1 / k#

for i# in range($span):
    z += ids[i# + $digit - 3]

i# = $digit
while i# $less $edge and $bound > i# > -9:
    tags[i#] += 1
    i# += $step

z = ids[min(max($index, -$edge), $edge)]"""),
    "edge": _each("7 ; 6 ; 0 ; 4 ; 3 ; -1 ; 8 ; -7"),
    "step": _each("1 ; -1 ; 2"),
    "wide": _each("""
for k# in range(h, h + int($bound)):
    g = (g + k#) % $modulus

items# = [$big]
for j# in range($long):
    items#.append((items#[-1] * 5 + $Big) % $modulus)
$h = items#[-1] - items#[1]

$h = sum($Big for j# in range(10)) % $modulus

$t = sum([$Real for j# in range(10)]) % 2**25"""),
    "kind": _each("(ArithmeticError, IndexError, ValueError) ; Exception ; ZeroDivisionError ; IndexError"),
    "window": _each("""
i# = $index
$t = float(ts[i# : i# + 3].sum()) % 2**25

i# = $index
$u = sum(xs[i# : i# + 4]) / 4

i# = $index
$a = len(ks[i# : i# + 3]) + len(ids[i# : i# + 2])

i# = $index
buf[i# : i# + 2] = $int % 9

i# = $index
z = ids[i# : i# + 3].max()"""),
    # Recursion and generators. Their blocks hold no jump, and their depth is at most 3.
    "recursion": _each("""
def walk#(i#):
    if i# <= 0:
        return $Int % 5
    $Shared
    return (walk#(i# - 1) + $Int) % 23
$a = walk#($int % 4)

def walk#(i#, v#=0.5):
    $Shared
    if i# > 0 and $Cond:
        return walk#(i# - 1, $Float)
    return v#
$u = walk#($int % 4)

def walk#(i#):
    v# = $float
    if i# > 0:
        v# += 0.5 * walk#(i# - 1)
        $Shared
        if $Cond:
            v# -= 0.25 * walk#(i# // 2)
    return v#
$u = walk#(n % 4)

def walk#(i#):
    for k# in range(i#):
        $Shared
        if $Cond:
            walk#(k#)
walk#($int % 4)

def even#(i#):
    return i# <= 0 or odd#(i# - 1)
def odd#(i#):
    $Shared
    return i# > 0 and even#(i# - 1)
flag = bool(even#($int % 4))"""),
    "generator": _each("""
def items#():
    for i# in range($bound):
        $Shared
        if $Cond:
            yield $Int % 7
$consumer

def items#():
    yield $int % 7
    i# = $bound
    while i# > 0:
        i# -= 1
        yield $Int % 7
        $Shared
$consumer

def items#():
    if $cond:
        yield from range($bound)
    for i# in ks:
        if $Cond:
            return
        yield i#
$consumer"""),
    "consumer": _each("""
for i# in ITEMS:
    $Loop
$else

$a = sum(ITEMS) % 19

$a = next(ITEMS, 3)

$a = sum(i# * k# for i#, k# in zip(ks, ITEMS)) % 19

$a = sum(i# * k# for i#, k# in enumerate(itertools.islice(ITEMS, $digit))) % 19

$a = max(itertools.takewhile(lambda i#: $Cond, ITEMS), default=0)

rest# = ITEMS
$a = next(rest#, 1)
$calm
$a = sum(rest#) % 19"""),
    "junk": _each("'text' ; (x, n) ; None ; [a]"),
    # What the optimiser looks for in a loop, and near misses that it must leave alone.
    "kernel": _each("""
        out[$j] = xs[$j] * x ; out[$j] = $float ; out[9 - $j] += x ; out[$j] = 0.5 * out[$j - 1] + xs[$j] ;
        $a += ks[$j] ; $u += xs[$j] * x ; $u = min($u, xs[$j]) ; $a = max($a, ks[$j] - $j) ;
        buf[ks[$j] % 4] += 1 ; buf[ks[$j] % 4] = $j ; $u = 0.5 * $u + xs[$j] * x ; $a = ks[$j] ;
        out[$j] += xs[($j + 1) % 10] ; $u += out[9 - $j] ; buf[$j % 4] += ks[$j - 1] ;
        z += ids[ks[$j] + m // 6] ; buf[ks[$j] // 2 + m // 6] += 1 ; $t += float(ts[$j % 7]) ; z = max(z, ids[$j % 7]) ;
        $h = ($h * 31 + int(ks[$j])) % $modulus ; y += 1 / int(ks[$j] + m) ; sums[ks[$j] % 4] += ts[$j % 7] ;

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
        max($float, 0.25)"""),
    "big": _each("""
        ($big + $big) ; ($big - $big) ; ($big * ($few)) ; ($big // 3) ; (-$big) ; ($big if $cond else $big) ;
        max($big, $big) ; ($big ^ $big) ; ($big >> 3) ; int($real) ; round($real) ; int(ids[$int % 7])"""),
    "real": _each("""
        ($real + $real) ; ($real - $real) ; ($real * ($few)) ; abs($real) ; ($real if $cond else $real) ;
        min($real, $real) ; ($real % 1024) ; ($real // 4) ; float($big % 2**25) ; float(ts[$int % 7])"""),
    "cond": _each("""
        ($cond and $cond) ; ($cond or $cond) ; (not $cond) ; $int $less $int $less $int ;
        (prev is not None and prev > $int) ; any($Cond for i# in ks[:3]) ; $big $compare $big ;
        $real $compare $real ; $big $less $real"""),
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
