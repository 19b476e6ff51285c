"""The options of the command line, and its exit codes."""

from __future__ import annotations

import argparse
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence

import autolax
from autolax._cli import commands
from autolax._cli.targets import UsageError
from autolax._errors import without_our_frames

_HELP = """\
arguments:
  f32[3,4]  i32[]  bool[8]  key[]    a JAX array of that dtype and shape (also f16, bf16, u8, c64, ...)
  f64[3,4]  i64[]  u64[8]  c128[]    a NumPy array or scalar, which keeps its 64 bits
  10  0.5  True  None  mean          a Python value, which is static
  "{'w': f32[3], 'b': f32[]}"        lists, tuples and dicts of either
  steps=10                           a keyword argument

examples:
  autolax show model.py:collatz --original
  autolax explain model.py:Solver.step 'f32[100]' tolerance=1e-3
  autolax fuzz package.module:newton_sqrt 'f32[]' --grad

exit codes:
  0 success    1 a refusal, a difference, or an exception in your code    2 a mistake in the command
"""


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    about = "See what autolax makes of a function."
    parser = argparse.ArgumentParser("autolax", description=about, epilog=_HELP, formatter_class=raw)
    parser.add_argument("--version", action="version", version=f"autolax {autolax.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], int], about: str) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(
            run.__name__, help=about, description=about, epilog=_HELP, formatter_class=raw
        )
        sub.add_argument("target", help="file.py:function, module:function or file.py:Class.method")
        sub.add_argument("arguments", nargs="*", default=[], metavar="ARG", help="its arguments, as below")
        sub.set_defaults(run=run)
        return sub

    show = command(commands.show, "print the rewritten source")
    show.add_argument("--original", action="store_true", help="put the original source beside it")
    view = show.add_mutually_exclusive_group()
    view.add_argument(
        "--lax", action="store_true", help="print it as plain `lax` code for the given arguments instead"
    )
    view.add_argument("--tree", action="store_true", help="print its syntax tree instead")
    view.add_argument("--jaxpr", action="store_true", help="print the jaxpr for the given arguments instead")

    explain = command(commands.explain, "say what becomes of each branch and loop, and why")
    view = explain.add_mutually_exclusive_group()
    view.add_argument("--json", action="store_true", help="print it as JSON")
    view.add_argument("--html", action="store_true", help="print it as a web page")

    fuzz = command(commands.fuzz, "compare the converted function with the original on many inputs")
    for name in ("jit", "vmap", "grad"):
        fuzz.add_argument(
            f"--{name}", dest=f"check_{name}", action="store_true", help=f"also under jax.{name}"
        )
    fuzz.add_argument("--max-examples", type=_positive, metavar="N", help="how many inputs (default: 100)")
    fuzz.add_argument(
        "--within", type=float, metavar="TOL", help="for floats (default: 1e-4, or 1e-9 in 64 bits)"
    )
    fuzz.add_argument("--seed", type=int, metavar="N", help="draw the same inputs on every run")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    # With subcommands, argparse leaves over the arguments that follow an option, and numbers like -1e-3.
    options, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if word.startswith("--")]:
        parser.error(f"unknown option {unknown[0]}")
    options.arguments = [*options.arguments, *rest]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Source may hold letters that the locale lacks.
    try:
        code: int = options.run(options)
        sys.stdout.flush()  # Here, where a closed pipe can still be caught.
        return code
    except KeyboardInterrupt:
        return 130
    except UsageError as error:
        print(f"autolax: {error}", file=sys.stderr)
        return 2
    except autolax.ConversionError as error:
        print(f"ConversionError: {error}", *getattr(error, "__notes__", [])[:1], sep="\n", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails too.
    except Exception as error:
        traceback.print_exception(without_our_frames(error))
    return 1
