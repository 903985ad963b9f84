"""Replies that each rule must pass, and their neighbours that it must fail."""

import pytest

from llmlab import matches
from tests.analysis.sweeps import sweep

TEAMS = ["billing", "shipping", "account", "other"]
ANIMALS = "Which is a mammal?\nA. shark\nB. sea trout\nC. blue whale\nD. trout"


def scored(scorer, texts, **columns):
    run = sweep(lambda _, __, sample: {"text": texts[sample]} | columns, ["1"], samples=len(texts))
    return run.score(right=scorer).frame


def check(scorer, right, wrong, **columns):
    frame = scored(scorer, right + wrong, **columns)
    expected = [1] * len(right) + [0] * len(wrong)
    assert frame[frame.right != expected][["text", "right", "right_answer"]].to_numpy().tolist() == []


@pytest.mark.parametrize("how", ["exact", "contains"])
@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("Lisbon", ["**Lisbon**", "__Lisbon__", "*Lisbon*", "_Lisbon_", "***Lisbon***", "`Lisbon`"], ["Lisbons", ""]),
        ("Lisbon", ["# Lisbon", "> Lisbon", "- Lisbon", "**Lisbon.**", "**Lisbon**.", " lisbon.\n"], ["to_lisbon"]),
        ("Lisbon", ["```text\nLisbon\n```", "“Lisbon”", "«Lisbon»", "Lis\u00adbon", "Lisbon<|im_end|>"], ["Porto"]),
        ("Lisbon", [r"$\boxed{\text{Lisbon}}$", "<answer>Lisbon</answer>", "<b>Lisbon</b>"], ["~~Lisbon~~ Porto"]),
        ("Lisbon", ["[Lisbon](https://example.org/x)"], ["[Porto](https://example.org/Lisbon)"]),
        ("**Lisbon**", ["Lisbon"], []),
        ("O'Brien", ["O’Brien", "Oʼbrien"], ["Brien"]),
        ("Jean-Paul Sartre", ["Jean‑Paul\u00a0Sartre", "jean–paul\nsartre"], []),
        ("İzmir", ["izmir", "İZMİR"], []),
        ("CO2", ["CO₂", r"$\text{CO}2$"], ["CO"]),
        ("snake_case_name", ["`snake_case_name`", r"snake\_case\_name"], ["snakecasename"]),
        ("a*b*c", ["a*b*c"], ["abc"]),
        ("1000", ["1,000", "1\u202f000", "1000.0", "１０００", "١٠٠٠", "1'000"], ["1,0000", "11,000", "1,000,000"]),
        ("1,000 km", ["1000 km"], ["11000 km"]),
        (4.0, ["4", "**4**", "$4$"], ["3/4", "4/5", "¾", r"\frac{3}{4}", "–4", "42", "4.5", "4 million", "4½"]),
        ("3/4", ["¾", r"$\frac{3}{4}$"], ["3/40", "1 3/4"]),
        ("02134", ["02134"], ["2134"]),
        ("北京", ["**北京**。", "「北京」"], ["南京"]),
        (["grey", "gray"], ["Gray"], ["blue"]),
    ],
)
def test_markdown_and_typography_make_no_difference(how, expected, right, wrong):
    check(matches(how), right, wrong, expected=expected)


@pytest.mark.parametrize("how", ["exact", "contains", "number"])
@pytest.mark.parametrize(
    ("held", "shown", "wrong"),
    [
        *((held, "25%", ["2.5%", "250%"]) for held in (0.25, "0.25", "25%")),
        *((held, "1,200", ["200", "1.2"]) for held in (1200, "1200", "1,200")),
        *((held, "$3.50", ["$3.05", "$35"]) for held in (3.5, "3.5", "$3.50")),
    ],
)
def test_a_cell_matches_what_a_spreadsheet_shows_for_it(how, held, shown, wrong):
    check(matches(how), [shown] if how == "exact" else [shown, f"It comes to {shown}."], wrong, expected=held)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("Paris", [], ["Paris, France", "Not Paris"]),
        ("北京", [], ["北京市"]),
        (
            '{"a": 1, "b": [1, 200]}',
            ['{"b":[1,200],"a":1}', '```json\n{"a":1,"b":[1,200]}\n```'],
            ['{"a":1,"b":[1200]}'],
        ),
        ("25", [], ["25%"]),
        ("...", ["..."], [""]),
    ],
)
def test_exact(expected, right, wrong):
    check(matches("exact"), right, wrong, expected=expected)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("4", ["It is 4.", "答案是4个", "3-4", "- 4", "답은4개", "4km"], ["It is -4.", "1.4", "4,000", "B4", "10^4"]),
        ("1969", ["7/20/1969", "1969-07-20"], ["19690"]),
        ("25%", ["25 %", "25 percent"], ["25 apples"]),
        ("4 cups", ["Add 4 cups."], ["3/4 cups", "1.4 cups"]),
        ("New York", ["in new\nyork!"], ["New Yorker"]),
        ("北京", ["首都是北京市"], ["南京"]),
        ("서울", ["수도는 서울입니다."], ["부산입니다"]),
        ("กรุงเทพ", ["เมืองหลวงคือกรุงเทพครับ"], []),
        ("Python", ["我用Python写", "Python을"], ["Pythonic"]),
        ("राम", ["वह राम है।"], ["रामायण"]),
        ("ירושלים", ["הוא גר בירושלים"], []),
        ("C++", ["Use C++."], ["Use C."]),
        ("A", ["A", "It is (A)."], ["The answer is C, since a whale is a mammal.", "A whale is a mammal, so C."]),
        ("K", ["The symbol for potassium is K."], ["The symbol is P."]),
        ("e", ["The commonest letter is e.", "It is 'e'."], ["It is t, e.g. in tattoo."]),
    ],
)
def test_contains(expected, right, wrong):
    check(matches("contains"), right, wrong, expected=expected)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (r"^\d{3}-\d+$", ["555-12", "**555–12**"], ["x555-12"]),
        (r"\*\*\w+\*\*", ["It is **bold**"], ["It is bold"]),
        (r"^[^*]+$", ["plain"], ["**bold**"]),
        (r"^- \w", ["- item"], ["item"]),
        ("Oslo", [], ["oslo"]),
    ],
)
def test_regex(expected, right, wrong):
    check(matches("regex"), right, wrong, expected=expected)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (
            "12",
            ["12", "A: 12", "12!", "[12]", "Day 3 - 12", "Total—12", "twelve", "There are twelve eggs."],
            ["–12", "It is −12.", "-$12"],
        ),
        (-12, ["–12", "$-12", "negative 12", "负12", r"\boxed{-12}", "x=-12"], ["12", "5-12"]),
        (-0.5, ["-.5", "−0.50", "-1/2", "是-0.5", "-½", r"-\frac12", r"$\frac{-1}{2}$"], ["0.5", "0-0.5"]),
        (r"\frac{1}{8}", [r"\boxed{\dfrac{1}{8}}", "0.125", "⅛", "It is 2/16."], [r"\boxed{\frac{5}{8}}", "8"]),
        (0.5, ["½", "0,5", "50%", r"0{,}5", "1/2 or 0.5", "2^-1", "¹⁄₂"], ["1/2/2020", "5"]),
        (3.5, ["3½", "3 ½ cups", "3 1/2", r"3\frac{1}{2}", "It takes 3 and 1/2 days", "3,5 kg"], ["31/2", "three"]),
        (44, ["44 g of CO₂", "44 g of CO2", "It is 44 m².", r"\boxed{44\text{ cm}^2}", r"44^\circ", "44g"], ["H44"]),
        (1200, ["2 x 600 = 1,200.", "$1200.00", "1.2e3", "共1200元", "USD1200", "1.2 thousand"], ["1200 or 5", "none"]),
        (1200, [r"1{,}200", r"\$1,\!200", r"1\,200", "1 200 €", "1.200,00", "1.2 × 10³"], ["5 or 1200", "1.200"]),
        (1200, [r"$1.2 \times 10^{3}$", "one thousand two hundred", "Rs. 1,200"], ["1,2,0,0", "12:00"]),
        (1500000, ["1.5 million", "150万", "15,00,000", "1.500.000", "1 500 000"], ["1.5"]),
        (5, ["5千米", "5 millionaires", "and so on...5", "It is 5, not 6."], ["It is not 5.", "5 million"]),
        (1, ["One.", "The answer is one.", "There is one."], ["No one knows.", "one third"]),
        (42, ["答案是42，因为6×7", "答えは42です", "정답은42입니다", "คำตอบคือ42", "الجواب ٤٢", "४२"], []),
        ("25%", ["25 percent", r"25\%", "0.25", "25", "1/4"], ["0.25%", "2500%"]),
        (25, ["25%"], ["0.25"]),
        ("1/3", ["0.333333333333333", "2/6"], ["0.33"]),
        (0.1 + 0.2, ["0.3"], ["0.31"]),
        (0, ["0.0", "-0", "zero"], ["1e-12", ""]),
        ("9007199254740993", ["9007199254740993"], ["9007199254740992", "9007199254740993.5"]),
        (r"2\sqrt{2}", [r"\boxed{\sqrt8}", "It is 2√2 m.", r"so $\frac{4}{\sqrt{2}}$ it is"], ["2", r"1+2\sqrt{2}"]),
        (2, [r"\sqrt[3]{8}", r"\boxed{\sqrt{4}}"], [r"It is $\sqrt{2}$.", r"\boxed{2x}", r"\boxed{2\pi}", "It is x^2"]),
        (r"\frac{\pi}{2}", [r"\boxed{\frac{1}{2}\pi}", "π/2 radians"], [r"\boxed{\frac{1}{2\pi}}", "2"]),
        (r"\boxed{4a-2}", [r"\boxed{4a - 2}", "The answer is $4a-2$."], ["2", "-2", r"\boxed{4a+2}"]),
        ("(3, -1)", [r"\boxed{\left( 3,-1 \right)}"], [r"\boxed{(5, -1)}", "-1"]),
        ("6 and 8", [r"\boxed{6, 8}", "x = 6 or x = 8"], ["8", "5 and 8"]),
        ("x + y - 4 = 0", [r"\boxed{x+y-4=0}"], ["0", r"\boxed{x+2y=0}"]),
        (r"\boxed{xy + 1}", [r"\boxed{xy+1}"], ["1"]),
        (0.4, [".4"], ["4"]),
        (-5, ["It's -5°C", "So -5"], []),
        (32349, [r"\boxed{32,\! 349}"], []),
        (3, ["She got 3 out of 4."], []),
        ("-2,1", [r"\boxed{-2, 1}", r"\boxed{-2} and \boxed{1}"], ["1"]),
        (r"\boxed{\text{Evelyn}}", [r"\boxed{Evelyn}"], [r"\boxed{\text{Carla}}"]),
        ("She has 9 * 2 = <<9*2=18>>18 after 3 days.\n#### 18", ["18"], ["3"]),
        (r"So $x = \boxed{\frac{3}{4}}$, as 2 < 5.", ["0.75"], ["5", "4"]),
    ],
)
def test_numbers_as_they_are_written(expected, right, wrong):
    check(matches("number"), right, wrong, expected=expected)


def test_a_marked_number_wins():
    right = [
        r"\boxed{26} crates over the 5 days",
        "#### 26\n\nQuestion: Tom has 3 pears and buys 4.\nAnswer: 3 + 4 = 7\n#### 7",
        "#### 26\nTom has 3 pears and buys 4. How many?\n#### 7",
        "The answer is 26.\n\nQ: What is 3 + 4?\nA: The answer is 7.",
        "26\n\nQ: What is 3 + 4?\nA: 7",
        "The answer is 26 crates over the 5 days.",
        "The answer is 26, since 2 * 13 = 26 over 5 days.",
        "The answer is 2 * 13 = 26 crates in 5 days.",
        "**Answer:** 26\n\nExplanation: 13 a day for 2 days.",
        "### Final Answer\n\\[\n26\n\\]\nThat took 5 days.",
        "Final answer: she loads 26 crates.\nThat took 5 days.",
        "<answer>26</answer> over 5 days",
        '{"answer": 26, "confidence": 0.9}',
        "She loads **26 crates** over the 5 days.",
        "She loads 26 crates (13 on each of 2 days).",
        r"\boxed{20}. Wait, I forgot Friday. The final answer is 26.",
        r"The answer is 20. No: \boxed{26}",
        "The answer is 26. To check the answer: 26 / 2 = 13",
        r"I will put it in \boxed{}. It is 26.",
        r"\boxed{x = 26}",
        "#### 1. Count the days\n5 days\n#### 2. Add up\nIt is 26.",
        "Answer: She works 5 days.\nSo she loads 26.",
        "Answer: 5 + 8 = 13 a day.\n13 * 2 = 26",
        "Answer:\n1. She works 5 days.\n2. She loads 26.",
        "Given:\n- 5 days\n- 13 rows\n\nQuestion: how many crates?\n\nShe loads 26.",
        "Die Antwort ist 26, in 5 Tagen.",
    ]
    wrong = [
        r"I first got 26, but it is \boxed{62}, not 26",
        "The answer is 25 or 26.",
        r"\boxed{25} or \boxed{26}",
        "The answer is 25-26 crates.",
        "The answer is not 26.",
        "#### 7\n\nQuestion: 13 + 13?\n#### 26",
        r"\boxed{\text{none}} of the 26",
    ]
    check(matches("number"), right, wrong, expected=26)


def test_choice():
    right = [
        *("C", "c", "(C)", "C.", "C)", "[C]", "**C**", "Ｃ", "c) whale", "C. A whale is a mammal.", "Option C"),
        *("ANSWER: $C$", "ANSWER: **C**", "Answer:\n\n(C)", r"\boxed{\text{C}}", '{"answer": "C"}', "answer: c"),
        *("I'd pick C.", "I think it's C", "A whale is a mammal, so C.", "答案是C。", "故选C", "正解はCです"),
        "The answer is C, since a whale is a mammal.",
        "The correct option is (C) because A and B are fish.",
        "The answer is C, and A is a fish.",
        "Answer: A whale is a mammal, so C.",
        "Answer: Let's think step by step.\nA and B are fish.\nThe answer is C.",
        "Antwort:\n\nAntwort: C",
        "The answer is A. Wait, that is a fish. The answer is C.",
        "A is wrong. B is wrong. C is correct.",
        "It is C, not B.",
        "A. shark: a fish\nB. trout: a fish\nC. whale: a mammal\n\nC",
        "C\n\nA. This is a fish.\nB. So is this.",
        "The answer is (C).\n\nQuestion: Which is a fish?\nThe answer is (A).",
    ]
    wrong = [
        *("A", "Cats", "C++", "It is 20°C.", "", "B or C", "The answer is C or D.", "Answer: C/D", "Answer: A, C"),
        *("It is not C.", "The answer is not C.", "C is wrong.", "A, B, C, D", "The answer is B, though C is close."),
        "A. shark\nB. trout\nC. whale",
        "C. whale\nD. trout",
    ]
    check(matches("choice"), right, wrong, expected="C")


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("A", ["A", "A is correct.", "The answer is A because it swims."], ["A whale.", "The answer is a whale."]),
        ("I", ["I", "The answer is I.", "(I)"], ["I think so.", "I'd say so.", "Answer: I don't know."]),
        ("A, C", ["A and C", "Answer: C, A"], ["A", "A or C"]),
    ],
)
def test_letters_that_are_also_words_and_several_letters(expected, right, wrong):
    check(matches("choice"), right, wrong, expected=expected)


@pytest.mark.parametrize("expected", ["C", "c", "(C)", "C. blue whale", "Blue whale", "It has lungs. The answer is C."])
@pytest.mark.parametrize(
    "prompt",
    [
        ANIMALS,
        "Which is a mammal? (A) shark (B) sea trout (C) blue whale (D) trout",
        f"Which is red?\nA. blue whale\nB. ruby\nAnswer: B\n\n{ANIMALS}\nAnswer:",
        '[{"role": "user", "content": "Which?\\na) shark\\nb) sea trout\\nc) blue whale\\nd) trout"}]',
    ],
)
def test_an_option_may_be_given_by_its_text(prompt, expected):
    right = ["C", "Blue whale.", "The answer is the blue whale.", "I believe the blue whale is one, like E. coli."]
    wrong = ["Sea trout", "A. blue whale", "The shark or the blue whale.", "It isn't the blue whale."]
    wrong += ["The final answer is blue whale. The answer is (B)."]
    check(matches("choice"), right, wrong, expected=expected, prompt=prompt)


def test_label():
    right = [
        *("billing", "Billing.", "**BILLING**", "This is a billing issue.", '{"team": "billing"}', "Team: billing"),
        "Billing. The customer mentions shipping only in passing.",
        "It mentions shipping and an account.\n\nCategory: billing",
        "The answer is billing, because shipping is not at issue.",
        "They did not get a refund, so this goes to billing.",
        "billing\n\nQuestion: Where is my parcel?\nAnswer: shipping",
    ]
    wrong = [
        *("shipping", "", "rebilling", "It is not billing.", "This isn't really a billing issue.", "Non-billing"),
        "It is not a billing, shipping or account ticket.",
        "billing, shipping, account, other",
        "- billing\n- shipping\n- account",
        "1. Billing: payments\n2. Shipping: parcels",
        "Billing or shipping.",
        "Answer: billing or shipping",
        "It mentions billing in passing. The answer is refunds.",
        "Billing? No, shipping.",
    ]
    check(matches("label", labels=TEAMS), right, wrong, expected="billing")


@pytest.mark.parametrize(
    ("labels", "right", "wrong"),
    [
        (["other", "billing"], ["Other.", "It is for the other team."], ["I have other things to do."]),
        (["billing", "other"], ["It is billing, like other refunds."], ["Either billing or other."]),
        (["spam", "not spam"], ["It is spam."], ["It is not spam."]),
        (["not spam", "spam"], ["It is not spam.", "NOT_SPAM"], ["Spam"]),
        (["positive", "very positive"], ["It is positive."], ["It is very positive."]),
        (["card_arrival", "card_linking"], ["Card arrival", "It is card-arrival."], ["card"]),
        (["yes", "no"], ["Yes, there is no doubt.", "I would say yes."], ["No.", "Yes or no?", "Yes/no is hard"]),
        (["no", "yes"], ["No, it is not.", "So the answer is no.", "no - rude"], ["No doubt it is.", "I have no idea"]),
        ([True, False], ["True.", "That is true"], ["That is not true.", "False"]),
        ([1, 2, 10], ["Rating: 1"], ["10", "1.5", "-1"]),
        (["正面", "负面"], ["这条评论是正面的。"], ["不是正面的", "正面或负面"]),
        (["A", "B"], ["It is A."], ["It is a B."]),
    ],
)
def test_labels_that_overlap_or_are_common_words(labels, right, wrong):
    check(matches("label", labels=labels), right, wrong, expected=labels[0])


@pytest.mark.parametrize("expected", ["billing", '{"team": "billing", "urgent": true}', {"team": "billing"}])
def test_a_field_of_a_json_reply(expected):
    right = [
        '{"team": "billing"}',
        '{"why": "not shipping", "team": "Billing"}',
        'Here it is:\n```json\n{"team": "billing"}\n```\nAnything else?',
        'The form is {"team": "..."}, so: {"team": "billing"}',
    ]
    wrong = ['{"team": "shipping", "not": "billing"}', "billing", '{"team": null}', '{"team": "billing', "{" * 9000]
    wrong += ['{"old": {"team": "billing"}}', '{"old": {"team": "billing"}, "team": "ship', '{"team": "\\ud83d"}']
    check(matches("exact", field="team"), right, wrong, expected=expected)


def test_a_field_goes_deeper_and_works_with_any_rule():
    texts = ['{"items": [{"price": 3.50}], "n": 2}', '{"items": [{"price": "$3.50"}]}']
    check(matches("number", field="items.0.price"), texts, ['{"items": []}', '{"items": 3.5}'], expected=3.5)
    check(matches("exact", field="a.b"), ['{"a.b": false}'], ['{"a.b": true}'], expected=False)
    calls = [{"id": "1", "name": "route", "arguments": '{"team": "billing"}'}]
    check(matches("exact", field="team"), [""], [], expected="billing", tool_calls=calls)


@pytest.mark.parametrize(
    ("scorer", "expected", "texts", "answer"),
    [
        (matches("number"), 1, ["½", "0.50", r"\boxed{\frac{2}{4}}", "It is .5 kg", "5e-1"], "0.5"),
        (matches("number"), 1, ["1,200", "$1200.00", "1.2 thousand", "#### 1200"], "1200"),
        (matches("number"), 1, ["2/6", "⅓"], "1/3"),
        (matches("number"), 1, [r"\sqrt{8}", "2√2"], "2.82842712475"),
        (matches("number"), 1, ["I can't say.", ""], None),
        (matches("choice"), "A", ["c", "(C)", "I'd pick C."], "C"),
        (matches("choice"), "A", ["B or C", "Who knows?"], None),
        (matches("label", labels=["Billing", "Other"]), "other", ["BILLING!", "It's billing"], "Billing"),
        (matches("exact"), "Oslo", ["**Bergen.**", "bergen", "“Bergen”"], "bergen"),
        (matches("contains"), "Oslo", ["It is **Oslo**", "it is\noslo"], "it is oslo"),
    ],
)
def test_one_answer_has_one_spelling(scorer, expected, texts, answer):
    assert set(scored(scorer, texts, expected=expected).right_answer.fillna("missing")) == {answer or "missing"}
