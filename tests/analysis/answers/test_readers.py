"""What holds for any text, and agreement with math-verify."""

import random
import time
from fractions import Fraction
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmlab import matches
from llmlab.analysis.answers.choices import read_choice, stated_choice
from llmlab.analysis.answers.fields import read_field
from llmlab.analysis.answers.labels import Labels
from llmlab.analysis.answers.numbers import read_number
from llmlab.analysis.answers.numerals import same_number
from llmlab.analysis.answers.phrases import holds, read_phrase, read_words
from llmlab.analysis.answers.verdicts import read_verdict

OPTIONS = "A. red\nB. blue\nC. 1/2"
READERS = {
    "number": read_number,
    "choice": lambda text: read_choice(text, OPTIONS),
    "options": lambda text: stated_choice(text, text),
    "label": Labels(["red", "no", "1"]).read,
    "phrase": read_phrase,
    "contains": lambda text: str(holds(read_words(text) or "", "7.5")),
    "field": lambda text: read_field(text, "a.0"),
    "verdict": read_verdict,
}
PIECES = [
    *"019 \n.,-/^*_`$%#{}()[]=:'\"AIaex√π½²٣万<>|\\",
    *(r"\frac", r"\sqrt", r"\boxed{", r"\text{", "**", "#### ", "Answer: ", "The answer is ", " or ", " not ", "red"),
    *(
        "<think>",
        "</think>",
        "<answer>",
        "</answer>",
        '{"a":',
        "\nQ: ",
        "one ",
        "hundred ",
        ",000",
        "e999",
        "(A)",
        "A. ",
    ),
    *(r"\boxed{1}", "9^9^9", "yes. ", "```", "~~", "1 ", "1,", "1.", "1/", "(a "),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=12).map("".join))
def test_any_text_reads_as_an_answer_or_as_none(text):
    for read in READERS.values():
        assert (answer := read(text)) is None or isinstance(answer, str)
    assert (number := read_number(text)) is None or same_number(number, "1") in (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_a_reply_that_loops_is_read_in_linear_time(reader):
    for piece in PIECES:
        text, start = piece * (200_000 // len(piece)), time.process_time()
        READERS[reader](text)
        assert time.process_time() - start < 5, piece


@given(st.fractions(-(10**9), 10**9, max_denominator=10**4))
def test_a_number_is_read_exactly(number):
    above, below = number.as_integer_ratio()
    forms = [f"It is {above}/{below}.", rf"So $\boxed{{\frac{{{2 * above}}}{{{2 * below}}}}}$ in 3 days."]
    (answer,) = set(map(read_number, forms))
    assert Fraction(answer) == number
    assert read_number(answer) == answer
    assert read_number(f"That makes **${above:,}.00**.") == str(above)


def expression(draw, depth=2):
    small = draw.randint(1, 4)
    if not depth or draw.random() < 0.25:
        return str(small)
    one, other = expression(draw, depth - 1), expression(draw, depth - 1)
    forms = [rf"\frac{{{one}}}{{{other}}}", rf"\sqrt{{{one}}}", rf"{small}\sqrt{{{one}}}", f"{one} + {other}"]
    forms += [rf"\left({one}\right)^{{2}}", rf"({one}) \cdot ({other})", rf"\dfrac{{{one}}}{{{small}}}\pi"]
    return draw.choice(forms)


def test_latex_has_the_value_that_math_verify_gives_it():
    math_verify = pytest.importorskip("math_verify")
    draw = random.Random(0)
    for _ in range(150):
        reply = rf"After 3 steps, $x = \boxed{{{draw.choice(['', '-'])}{expression(draw)}}}$."
        theirs = math_verify.parse(reply, parsing_timeout=None)[0]
        assert float(Fraction(read_number(reply))) == pytest.approx(float(theirs), rel=1e-10, abs=1e-12), reply


@pytest.mark.parametrize(
    ("how", "expected", "reply", "passes"),
    [
        ("number", "1", "I can't help with that one.", False),
        ("number", "1", "The answer is one.", True),
        ("number", "5", "\\boxed{5!}", False),
        ("number", "5", "It is 5!", True),
        ("number", "4", "Between 3 and 4", False),
        ("number", "-5", "The temperature is minus 5 degrees", True),
        ("number", "5", "Take 10 minus 5", True),
        ("number", "18", "**Day 3**: 18", True),
        ("number", "18", "18\n\nExplanation: 9 eggs times 2", True),
        ("exact", "Paris", "Paris!", True),
        ("exact", "5", "5!", False),
        ("choice", "B", "I first thought the answer is B, but actually it's C.", False),
    ],
)
def test_what_only_looks_like_the_answer(how, expected, reply, passes):
    assert matches(how)(SimpleNamespace(text=reply, expected=expected)) is passes


@pytest.mark.parametrize("reply", ["36 (", "17 + 19 = 36 (", "36("])
def test_a_reply_cut_off_as_an_aside_opens_keeps_its_number(reply):
    assert read_number(reply) == "36"
