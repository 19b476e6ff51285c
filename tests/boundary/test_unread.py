"""What no trace reads costs a call nothing, and is still right once one does."""

import copy
import dataclasses
import json

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import scenario

import autolax

ONE = jnp.float32(1)


@dataclasses.dataclass
class Model:
    vocabulary: dict = dataclasses.field(default_factory=lambda: {f"w{n}": n for n in range(200)})
    history: list = dataclasses.field(default_factory=list)


class Word:
    opened = 0

    def __getattribute__(self, name):
        Word.opened += name == "__class__"
        return object.__getattribute__(self, name)


def test_a_large_attribute_is_not_looked_at_again():
    model, fn = Model([Word() for _ in range(200)]), autolax.convert(lambda model, x: x if x > 0 else -x)
    fn(model, ONE)
    before = Word.opened
    assert before > 0 and fn(model, ONE) == 1 and Word.opened == before


@scenario(compilations=1)
def test_the_caller_appends_to_a_list_that_is_not_read(convert):
    model, fn = Model(), convert(lambda model, x: x if x > 0 else -x)
    for n in range(6):
        model.history.append(fn(model, np.float64(n)))
    return model.history


@scenario(compilations=1)
def test_a_method_appends_to_its_history(convert):
    def step(model, x):
        for _ in range(12):
            x = x / 2
            model.history.append(x)
        if x > 1:
            model.history.append("large")

    model, fn = Model(), convert(step)
    for x in (1e6, 1, 1e9):
        fn(model, np.float64(x))
    return model.history


@scenario(compilations=2)
def test_a_list_that_is_passed_in_grows(convert):
    history, fn = [], convert(lambda history, x: history.append(x * 2))
    for n in range(9):
        fn(history, np.float64(n))
    return history


@scenario
def test_a_history_is_kept_by_a_loop_whose_length_is_traced(convert):
    def solve(model, x):
        while x > 1:
            x = x / 2
            model.history.append(x)

    models, fn = [Model(), Model()], convert(solve)
    for n, x in enumerate((9.0, 3.0, 5.0)):
        fn(models[n % 2], np.float64(x))
    return [model.history for model in models]


@scenario
def test_an_item_and_the_length_of_a_large_dict_change(convert):
    def score(model, x, word):
        words = model.vocabulary
        return x * words["w7"] + len(words) + words.get(word, -1) + (word in words)

    model, fn = Model(), convert(score)
    seen = [fn(model, ONE, "new")]
    model.vocabulary["w7"] = 0.5
    seen.append(fn(model, ONE, "new"))
    model.vocabulary["new"] = 3
    return [*seen, fn(model, ONE, "new"), fn(Model(), ONE, "new")]


def matched(model):
    match model.vocabulary:
        case {"w3": found}:
            return found


@pytest.mark.parametrize(
    "use",
    [
        lambda model: sum(model.vocabulary.values()),
        lambda model: len(json.dumps(model.vocabulary)),
        lambda model: len(f"{model}"),
        lambda model: isinstance(model.vocabulary, dict) + isinstance(model.history, list),
        lambda model: copy.deepcopy(model).vocabulary["w3"],
        lambda model: model == Model(),
        lambda model: len(dataclasses.asdict(model)["vocabulary"]),
        lambda model: len({**model.vocabulary}) + len([*model.history]),
        lambda model: model.vocabulary.pop("w3"),
        lambda model: model.history.append(1) or model.history[-1],
        matched,
    ],
)
def test_any_other_use_sees_the_real_contents(use):
    def program(model, x):
        return x + use(model)

    got, want, fn = Model(), Model(), autolax.convert(program)
    for new in (3, 77):
        got.vocabulary["w3"] = want.vocabulary["w3"] = new
        assert fn(got, ONE) == program(want, ONE) and got == want


def test_it_comes_back_as_the_callers_own():
    def swap(model, x):
        model.history, model.vocabulary = model.vocabulary, model.history
        return model.history, x

    model = Model()
    words, history = model.vocabulary, model.history
    assert autolax.convert(swap)(model, ONE)[0] is words
    assert model.history is words and model.vocabulary is history
