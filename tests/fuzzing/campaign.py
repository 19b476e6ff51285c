"""Check the converter on many generated programs, and sum up what went wrong by kind.

    python tests/fuzzing/campaign.py --programs 20000

Each program is checked on Python numbers, through `to_source`, and in one traced mode. The seed decides
the program, its inputs and the mode, so `--start SEED --programs 1` repeats one. Checks run in a worker
process, because a wrong loop may never end and nothing can interrupt compiled code.
"""

import argparse
import gc
import multiprocessing
import os
import re
import sys
import time
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass

from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from shrink import MEANT, shrink

import autolax
from autolax.testing import Program

# Each program runs only a few times, so time spent optimising it is wasted.
FAST_COMPILE = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
MODES = ["call", "vmap", "call", "grad", "jit"]


@dataclass(frozen=True)
class Verdict:
    status: str = "agreed"  # Or "refused", "wrong", "hung" or "crashed".
    kind: str = ""  # The same for failures that probably share a cause.
    detail: str = ""
    mode: str = ""
    not_compared: tuple[str, ...] = ()


def plan(seed):
    """The modes to check for this seed, and whether to optimise."""
    return ["static", "source", MODES[seed % len(MODES)]], seed % 4 != 3


def judge(program, modes, optimize):
    reasons = []
    for mode in modes:
        try:
            reasons += program.check(mode, optimize=optimize)
        except autolax.ConversionError as refusal:
            return Verdict("refused", _kind(str(refusal)), str(refusal), mode)
        except Exception as fault:
            return _wrong(fault, mode)
    return Verdict(not_compared=tuple(reasons))


def _wrong(fault, mode):
    cause = fault.__cause__ if isinstance(fault, AssertionError) else fault
    detail = "\n".join([str(fault)[:600], *getattr(fault, "__notes__", [])])
    # JAX wraps what a callback raises in a whole traceback.
    message = (
        str(cause).partition("\n---")[0].strip().rpartition("\n")[2]
        if "Traceback" in str(cause)
        else str(cause)
    )
    if cause is None or re.search(MEANT + "$", message):
        kind = re.sub(r"(?s)in lane.*?\], (?=result)|\[.*| differs.*|\(.*|^on .*", "", str(fault))
        return Verdict("wrong", _kind(kind) or "not exactly Python", detail, mode)
    frames = "".join(traceback.format_tb(cause.__traceback__, limit=-6))
    return Verdict("wrong", _kind(message), f"{detail}\n{frames}{type(cause).__name__}: {message}", mode)


def _kind(message):
    return re.sub(r"`[^`]*`|'[^']*'|\[[^\]]*\]|0x\w+|\d+", "_", message.partition("\n")[0])[:90]


def _serve(pipe):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # JAX logs every exception that a callback raises.
    gc.freeze()  # Or the collector spends a twentieth of the time on JAX's modules.
    gc.set_threshold(50_000)
    pipe.send("ready")
    while True:
        pipe.send(judge(*pipe.recv()))


class Worker:
    """Calls `judge` in another process, which is replaced when it hangs, dies or has grown old."""

    def __init__(self, timeout=60, path=None):
        """`path` is a directory to import the package from."""
        self.timeout, self.path, self.process, self.served = timeout, path, None, 0
        os.environ["XLA_FLAGS"] = f"{FAST_COMPILE} {os.environ.get('XLA_FLAGS', '')}"
        os.environ.setdefault("JAX_PLATFORMS", "cpu")

    def judge(self, program, modes, optimize):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
            usual, sys.path = sys.path, [*filter(None, [self.path]), *sys.path]  # The child inherits it.
            self.process.start()
            sys.path = usual
            theirs.close()
            self.pipe.recv()
        self.pipe.send((program, modes, optimize))
        self.served += 1
        try:
            answered = self.pipe.poll(self.timeout)
            verdict = self.pipe.recv() if answered else Verdict("hung", "no answer in time", mode=modes[-1])
        except (EOFError, ConnectionError):
            verdict = Verdict("crashed", "the process died", mode=modes[-1])
        if verdict.status in ("hung", "crashed") or self.served % 500 == 0:  # XLA keeps what it compiles.
            self.close()
        return verdict

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def report(worker, seed, verdict, seconds):
    """A failure as a test that can be pasted, after `seconds` of trying to make it smaller."""
    optimize, latest = plan(seed)[1], verdict

    def still_fails(program):
        nonlocal latest
        again = worker.judge(program, [verdict.mode], optimize)
        latest = again if again.kind == verdict.kind else latest
        return again.kind == verdict.kind

    program = shrink(Program.from_seed(seed), still_fails, seconds)
    call = f"{program!r}.check({verdict.mode!r}, optimize={optimize})"
    return f"\n## {verdict.status}: {verdict.kind} (seed {seed})\n\n{call}\n\n{latest.detail}"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=1000, help="how many to check")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop early after this long")
    parser.add_argument("--examples", type=int, default=1, help="failures of each kind to print")
    parser.add_argument("--shrink", type=float, default=120, help="seconds to spend on shrinking each")
    options = parser.parse_args(argv)
    worker, began = Worker(), time.monotonic()
    statuses, not_compared, failures = Counter(), Counter(), defaultdict(list)
    columns = [*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()]
    with Progress(*columns, transient=True) as progress:
        task = progress.add_task("starting", total=options.programs)
        try:
            for seed in range(options.start, options.start + options.programs):
                verdict = worker.judge(Program.from_seed(seed), *plan(seed))
                statuses[verdict.status] += 1
                not_compared.update(verdict.not_compared)
                if verdict.status != "agreed":
                    seeds = failures[verdict.status, verdict.kind]
                    seeds.append(seed)
                    if len(seeds) <= options.examples:
                        print(report(worker, seed, verdict, options.shrink), flush=True)
                counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
                progress.update(task, advance=1, description=counts)
                if not progress.console.is_terminal and statuses.total() % 250 == 0:
                    print(f"[{time.monotonic() - began:.0f} s] {counts}", flush=True)
                if time.monotonic() - began > 60 * options.minutes:
                    break
        except KeyboardInterrupt:
            pass
        finally:
            worker.close()
    total = statuses.total()
    print(
        f"\n{total} programs from seed {options.start} in {time.monotonic() - began:.0f} s: {dict(statuses)}"
    )
    for (status, kind), seeds in sorted(failures.items(), key=lambda item: -len(item[1])):
        print(f"{len(seeds):6} {status}: {kind} (seeds {', '.join(map(str, seeds[:8]))})")
    for reason, count in not_compared.most_common():
        print(f"{count:6} inputs not compared: {reason}")
    return int(statuses["agreed"] + statuses["refused"] < total or statuses["refused"] > 0.02 * total)


if __name__ == "__main__":
    sys.exit(main())
