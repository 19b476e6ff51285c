"""Count the matches of the optimiser's rules on the benchmarks: python benchmarks/rules.py

With --time, also run each kernel without each rule that matched it, and give the most that the rule gains.
"""

import argparse
import time

import jax
from contenders import fresh
from kernels import SIZES
from patterns import PATTERNS

import autolax
from autolax._optimize import rules, simplify


def lowered(kernel, args, without=()):
    rules.disabled.update(without)
    try:
        return autolax.convert(fresh(kernel)).lower(*args)
    finally:
        rules.disabled.clear()


def slowdown(fast, slow, args):
    """By processor time, taken in turn, which a busy machine disturbs least."""
    best = {fast: float("inf"), slow: float("inf")}
    for _ in range(15):
        for fn in best:
            start = time.process_time()
            jax.block_until_ready(fn(*args))
            best[fn] = min(best[fn], time.process_time() - start)
        if best[slow] > max(0.05, 5 * best[fast]):
            break
    return best[slow] / best[fast]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", nargs="+", default=[""], help="only the kernels whose name contains one of these"
    )
    parser.add_argument(
        "--time", nargs="*", metavar="RULE", help="time these rules, or all but the simplifier's"
    )
    options = parser.parse_args()

    kernels = {kernel: make(size) for kernel, (size, make) in SIZES.items()} | PATTERNS
    counts, gains = dict.fromkeys(rules.matches, 0), {name: [] for name in rules.matches}
    # Without the forms that `simplify` gives, some kernels copy an array on every iteration and take minutes.
    timed = options.time or [name for name in counts if not hasattr(simplify, f"_{name}")]
    for kernel, args in kernels.items():
        if not any(part in kernel.__name__ for part in options.k):
            continue
        args, before = jax.device_put(args), dict(rules.matches)
        whole, fast = lowered(kernel, args), None
        for name, count in [(name, n - before[name]) for name, n in rules.matches.items()]:
            counts[name] += count
            if count and options.time is not None and name in timed:
                if (part := lowered(kernel, args, [name])).as_text() != whole.as_text():
                    fast = fast or whole.compile()
                    gains[name].append((slowdown(fast, part.compile(), args), kernel.__name__))
    for name, count in sorted(counts.items(), key=lambda item: item[1]):
        best = ", ".join(f"{gain:.2f}x {kernel}" for gain, kernel in sorted(gains[name], reverse=True)[:3])
        print(f"{count:6} {name:32} {best}")


if __name__ == "__main__":
    main()
