import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmlab import InputError, Lab, matches, read_prompts
from llmlab.files.layouts import SOURCE
from llmlab.sweeps.prompts import PromptTable, Wording

ASK = "\n\nAnswer with the letter of the right choice."
PICK = f"Which?\n\nA. cat\nB. dog\nC. eel{ASK}"
PETS = ["cat", "dog", "eel"]
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def turn(speaker, text):
    return {"from": speaker, "value": text}


HI = [said("user", "Hi")]
# A row, what must be sent for it, and its expected answer.
LAYOUTS = {
    "Alpaca": ({"instruction": "Add.", "input": "1, 2", "output": "3"}, "Add.\n\n1, 2", "3"),
    "Alpaca with no input": ({"instruction": "Hi", "input": "", "output": "Yo"}, "Hi", "Yo"),
    "Alpaca with no instruction": ({"instruction": "", "input": "Hi", "output": "Yo"}, "Hi", "Yo"),
    "Alpaca for training": ({"instruction": "Hi", "output": "Yo", "text": "## Hi\n## Yo"}, "Hi", "Yo"),
    "Dolly": ({"instruction": "Who?", "context": "Ann ran.", "response": "Ann"}, "Who?\n\nAnn ran.", "Ann"),
    "Self-Instruct": ({"instruction": "Add.", "instances": [{"input": "1", "output": "2"}]}, "Add.\n\n1", "2"),
    "fine-tuning": ({"messages": [*HI, said("assistant", "Yo", weight=1)], "label": True}, HI, "Yo"),
    "fine-tuning with parts": ({"messages": [said("user", [{"type": "input_text", "text": "Hi"}]),
                                             said("assistant", [{"type": "text", "text": "Yo"}])]},
                               [said("user", [{"type": "text", "text": "Hi"}])], "Yo"),
    "fine-tuning of a call": ({"messages": [*HI, said("assistant", None, tool_calls=[CALL])]}, HI, json.dumps([CALL])),
    "a reply to continue": ({"prompt": [*HI, said("assistant", "Y")]}, [*HI, said("assistant", "Y")], None),
    "ShareGPT": ({"conversations": [turn("system", "Be."), turn("human", "A"), turn("gpt", "B"), turn("Human ", "C"),
                                    turn("gpt", "D")]},
                 [said("system", "Be."), said("user", "A"), said("assistant", "B"), said("user", "C")], "D"),
    "preferences": ({"conversations": [turn("human", "Hi")], "chosen": turn("gpt", "Yo")}, HI, "Yo"),
    "OpenAI batch": ({"custom_id": "r1", "body": {"model": "m", "messages": HI}}, HI, None),
    "OpenAI batch of responses": ({"custom_id": "r1", "body": {"input": "Hi"}}, "Hi", None),
    "Anthropic batch": ({"custom_id": "r1", "params": {"messages": HI}}, HI, None),
    "OpenAI evals": ({"input": HI, "ideal": ["Yo", "Hey"]}, HI, ["Yo", "Hey"]),
    "completion": ({"prompt": "1+1=", "completion": " 2"}, "1+1=", " 2"),
    "GSM8K": ({"question": "Sum?", "answer": "1+1=2 and 2*9=18\n#### 18"}, "Sum?", "18"),
    "MATH": ({"problem": "x?", "solution": "So 2.", "answer": 2.0}, "x?", "2"),
    "classification": ({"text": "Great", "label": 1, "label_text": "good"}, "Great", "good"),
    "MT-Bench": ({"question_id": 81, "turns": ["One", "Two"], "reference": ["1", "2"]}, "One", "1"),
    "SQuAD": ({"context": "Ann ran.", "question": "Who?", "answers": {"text": ["Ann"], "answer_start": [0]}},
              "Ann ran.\n\nWho?", ["Ann"]),
    "retrieved": ({"question": "Who?", "contexts": ["A.", "B."], "ground_truth": "A"}, "A.\n\nB.\n\nWho?", "A"),
    "BoolQ": ({"question": "is it", "passage": "It is.", "answer": True}, "It is.\n\nis it", "yes"),
    "MMLU": ({"question": "Which?", "choices": PETS, "answer": 1}, PICK, "B"),
    "MMLU of numbers": ({"question": "N?", "choices": ["1", "2"], "answer": 1}, f"N?\n\nA. 1\nB. 2{ASK}", "B"),
    "ARC": ({"question": "Which?", "choices": {"text": PETS, "label": ["1", "2", "3"]}, "answerKey": "2"}, PICK, "B"),
    "CommonsenseQA": ({"question": {"stem": "Which?", "choices": [{"label": a, "text": b} for a, b in
                                                                  zip("ABC", PETS, strict=True)]}, "answerKey": "C"},
                      PICK, "C"),
    "AQuA": ({"question": "Which?", "options": ["A)cat", "B)dog", "C)eel"], "correct": "B"}, PICK, "B"),
    "MedQA": ({"question": "Which?", "options": dict(zip("ABC", PETS, strict=True)), "answer": "Eel"}, PICK, "C"),
    "RACE": ({"article": "Pets.", "question": "Which?", "options": PETS, "answer": "(a)"}, f"Pets.\n\n{PICK}", "A"),
    "HellaSwag": ({"ctx_a": "I", "ctx": "I saw a", "endings": PETS[:2], "label": "1"},
                  "I saw a\n\nA. cat\nB. dog\n\nAnswer with the letter of the likeliest ending.", "B"),
    "lettered columns": ({"prompt": "Which?", "A": "cat", "B": "dog", "C": "eel", "D": "", "answer": "C. eel"},
                         PICK, "C"),
    "WinoGrande": ({"sentence": "_?", "option1": "a", "option2": "b", "answer": "1"}, f"_?\n\nA. a\nB. b{ASK}", "A"),
    "PIQA": ({"goal": "Go", "sol1": "x", "sol2": "y", "label": 1}, f"Go\n\nA. x\nB. y{ASK}", "B"),
    "SciQ": ({"question": "Which?", "correct_answer": "dog", "distractor1": "eel", "distractor2": "cat"}, PICK, "B"),
    "BIG-bench": ({"input": "Which?", "target_scores": {"eel": 1, "cat": 0, "dog": 0}}, PICK, "C"),
    "choices already there": ({"question": "(A) x (B) y", "choices": ["x", "y"], "answer": 1}, "(A) x (B) y", "B"),
    "a prompt made by its user": ({"prompt": "Q: Who?", "question": "Who?", "context": "Ann."}, "Q: Who?", None),
    "a sum and its terms": ({"question": "3+4?", "a": 3, "b": 4, "answer": 7}, "3+4?", "7"),
}  # fmt: skip
each_layout = pytest.mark.parametrize(("row", "prompt", "expected"), LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture
def read(tmp_path):
    def read(rows, name="set.jsonl", **options):
        text = rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows))
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_prompts(tmp_path / name, **options)

    return read


def sweep(stub, prompts, **keywords):
    lab = Lab("http/m", base_url=stub.url, store=False, concurrency=1)
    return lab.sweep(prompts, "temperature", [1], samples=1, max_tokens=5, progress=False, **keywords)


def first(frame):
    return frame.prompt[0], frame.expected[0] if "expected" in frame else None


@each_layout
def test_a_layout_reads_the_same_from_each_format(read, tmp_path, row, prompt, expected):
    pd.DataFrame([row]).to_parquet(tmp_path / "set.parquet")
    frames = [read([row]), read([[row]], "set.json"), read_prompts(tmp_path / "set.parquet")]
    frames.append(read([{"name": "set", "keywords": ["a"], "examples": [row]}], "set.json"))
    assert [first(frame) for frame in frames] == [(prompt, expected)] * 4


@each_layout
def test_a_frame_from_parquet_is_swept_as_its_file_is(stub, tmp_path, row, prompt, expected):
    pd.DataFrame([row]).to_parquet(tmp_path / "set.parquet")
    bare = read_prompts(tmp_path / "set.parquet")
    bare.attrs.clear()  # as a merge does, after which nothing may be added twice
    for frame in (pd.read_parquet(tmp_path / "set.parquet"), bare):
        assert first(sweep(stub, frame).frame)[1] == expected
        assert stub.bodies[-1]["messages"] == (prompt if isinstance(prompt, list) else [said("user", prompt)])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "Who?", "text": "Ann ran."}], r"\['text'\] beside \['question'\].*template="),
        ([{"prompt": "Who?", "context": "Ann ran."}], r"\['context'\] beside \['prompt'\]"),
        ([{"instruction": "Write.", "story": "Once."}], r"\['story'\] beside"),
        ([{"prompt": "Solve:", "question": "1+1"}, {"prompt": "Solve:", "question": "2+2"}], r"\['question'\] beside"),
        ([{"instruction": "And?", "history": [["a", "b"]]}], r"\['history'\] beside"),
        ([{"messages": HI, "images": ["1.jpg"]}], 'column="messages"'),
        ([{"question": "Who?", "answer1": "Ann", "answer2": "Anne"}], r"\['answer1', 'answer2'\] beside"),
        ([{"context": "Ann ran.", "questions": ["Who?", "Why?"]}], r"\['context'\] beside"),
        ([{"instruction": "Add.", "input": "1"}, {"input": "2"}], r"line 2 has nothing under \['instruction'\]"),
        ([{"context": "Ann ran.", "question": ""}], r"nothing under \['question'\]"),
        ([{"question": "Who?", "context": {"title": ["a"]}}], "'context' in item 1 is .*not text"),
        ([{"question": "Which?", "options": PETS, "answer": 1}], "positions from 0 or positions from 1"),
        ([{"question": "N?", "choices": ["1", "2"], "answer": "1"}], "positions from 0 or the choices' texts"),
        ([{"question": "?", "options": PETS, "answer": key} for key in "AE"], "line 2 has 'E' under 'answer'"),
        ([{"question": "?", "options": PETS, "answer": ["A", "B"]}], "not one of its choices"),
        ([{"question": "?", "choices": "cat, dog"}], "not a list of choices"),
        ([{"question": "?", "choices": "['cat' 'dog']"}], "has 1 choices"),
        ([{"question": "?", "choices": list(range(30))}], "has 30 choices"),
        ([{"messages": [said("system", "Be."), said("assistant", "Yo")]}], "Nothing is asked"),
        ([{"conversations": json.dumps([turn("human", "Hi")])}], "written out as text"),
    ],
)
def test_what_could_be_misread_is_refused_in_a_file_and_in_a_frame(read, stub, rows, message):
    with pytest.raises(InputError, match=message):
        read(rows)
    if "'context'" in message and "'prompt'" in message:
        assert "not sent: context" in PromptTable(pd.DataFrame(rows)).notes[0]
        return
    with pytest.raises(InputError):
        sweep(stub, pd.DataFrame(rows))
    assert stub.bodies == []


@settings(max_examples=40)
@given(
    st.lists(st.permutations(["ant", "bee", "cow", "doe"]), min_size=4, max_size=6),
    st.sampled_from([int, str, lambda at: at + 1, lambda at: "abcd"[at], lambda at: f"({'ABCD'[at]})", None]),
)
def test_the_letter_names_the_right_choice_however_the_answer_is_written(lists, written):
    places = [number % 4 for number in range(len(lists))]
    rights = [options[at] for options, at in zip(lists, places, strict=True)]
    frame = pd.DataFrame(
        {"question": "?", "options": lists, "answer": list(map(written, places)) if written else rights}
    )
    table = PromptTable(frame)
    rows = table.columns({Wording(): table.worded(Wording())})
    assert all(
        f"\n{row.expected}. {right}\n" in row.prompt for row, right in zip(rows.itertuples(), rights, strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        ",Question,A,B,C,Answer\n0,Which?,cat,dog,eel,B\n",
        "Question;Option 1;Option 2;Option 3;Option 4;Correct\nWhich?;cat;dog;eel;;2\n",
        "question,choices,answer\nWhich?,\"['cat', 'dog', 'eel']\",1\n",
    ],
)
def test_choices_in_a_table(read, text):
    assert first(read(text, "quiz.csv")) == (PICK, "B")


def test_mmlus_own_files_have_no_header(read):
    text = "Which one?,w,x,y,z,D\nAnd now?,1,2,3,4,A\n"
    for frame in (read(text, "a.csv"), read(text, "a.csv", header=False)):
        assert (frame.prompt[0], list(frame.expected)) == (f"Which one?\n\nA. w\nB. x\nC. y\nD. z{ASK}", ["D", "A"])
    with pytest.raises(InputError, match="header=False"):
        read("1,Which one?,x,y,z,C\n", "a.csv")


def test_squad_as_it_is_nested(read):
    qas = [
        {"id": "a", "question": "Who?", "answers": [{"text": "Ann"}]},
        {"id": "b", "question": "Why?", "answers": []},
    ]
    frame = read([{"version": 2, "data": [{"title": "T", "paragraphs": [{"context": "Ann.", "qas": qas}]}]}], "a.json")
    assert frame[["prompt", "id", "expected"]].to_numpy().tolist() == [
        ["Ann.\n\nWho?", "a", ["Ann"]],
        ["Ann.\n\nWhy?", "b", None],
    ]


def test_what_a_json_file_says_once_holds_for_each_prompt(read):
    frame = read([{"instruction": "Add.", "examples": [{"input": "1"}, {"input": "2"}]}], "a.json")
    assert list(frame.prompt) == ["Add.\n\n1", "Add.\n\n2"]


def test_a_bare_conversation_has_its_answer_held_out_too(read):
    assert first(read([[*HI, said("assistant", "Yo")]] * 2)) == (HI, "Yo")


@pytest.mark.parametrize(("layout", "column"), [("ShareGPT", "conversations"), ("OpenAI batch", "body")])
def test_a_column_may_be_named_that_holds_the_prompt_further_in(read, layout, column):
    row, *wanted = LAYOUTS[layout]
    assert list(first(read([row], column=column))) == wanted


@pytest.mark.parametrize("name", ["Answer", "Label", "Target", "Ideal", "Correct Answer", "ground-truth"])
def test_answers_are_found_and_keep_their_own_column(read, stub, name):
    stub.reply = lambda body: "Oslo"
    frame = read(f"Question,{name}\nNorway?,Oslo\n", "a.csv")
    assert frame.attrs[SOURCE] == {"file": "a.csv", "layout": "question", "column": "Question", "expected": name}
    run = sweep(stub, frame).score(found=matches(), named=matches(column=name))
    assert run.frame[["found", "named"]].to_numpy().tolist() == [[1, 1]]


def test_the_expected_column_can_be_chosen(read):
    text = "Body,Team,expected\nRefund,billing,old\n"
    frame = read(text, "a.csv", column="Body", expected="team")
    assert frame.iloc[0].to_dict() == {
        "prompt": "Refund",
        "expected": "billing",
        "Team": "billing",
        "input_expected": "old",
    }
    assert frame.attrs[SOURCE]["expected"] == "Team"
    with pytest.raises(InputError, match=r"no column is called 'Group'.*expected="):
        read(text, "a.csv", column="Body", expected="Group")
    with pytest.raises(InputError, match="both sent and expected"):
        read([{"instruction": "a", "input": "b"}], expected="input")


def test_a_template_may_wrap_a_layout_or_replace_it(read):
    row = LAYOUTS["MMLU"][0]
    assert first(read([row], template="Think. {prompt}")) == (f"Think. {PICK}", "B")
    assert first(read([row], template="{question} {choices.0}")) == ("Which? cat", "1")
    lettered = "{question} A) {choices.0} B) {choices.1} C) {choices.2}"
    assert first(read([row], template=lettered)) == ("Which? A) cat B) dog C) eel", "B")


def test_a_sweeps_template_names_the_files_own_columns(read, stub):
    frame = read("Prompt ID,Instruction,Input,Expected Output,System Prompt\n7,Add.,1,2,Be.\n", "a.csv")
    run = sweep(stub, frame, template="{Prompt ID}|{Instruction}|{Input}|{Expected Output}|{System Prompt}|{prompt}")
    assert run.frame.prompt[0] == "7|Add.|1|2|Be.|Add.\n\n1"


def test_a_template_settles_a_frame_that_is_unclear(stub):
    frame = pd.DataFrame({"prompt": ["Who?"], "context": ["Ann."], "answer": ["Ann"]})
    assert first(sweep(stub, frame, template="{context} {prompt}").frame) == ("Ann. Who?", "Ann")


def test_a_frame_keeps_its_own_columns_and_is_not_changed(stub):
    frame = pd.DataFrame({"prompt": ["a", "b"], "expected": [1, 2], "prompt_id": 7, "expected_answer": 0.5}, [5, 3])
    before, rows = frame.copy(), sweep(stub, frame).frame
    assert rows[["expected", "input_prompt_id", "expected_answer"]].dtypes.map(str).tolist() == ["int64"] * 2 + [
        "float64"
    ]
    pd.testing.assert_frame_equal(frame, before)
    assert frame.attrs == {}


def test_conversations_as_numpy_arrays(stub):
    talk = np.array([said("user", "Hi", name=None), said("assistant", "Yo", name=None)])
    assert first(sweep(stub, pd.Series([talk], name="messages")).frame)[1] == "Yo"
    sweep(stub, [talk[:1]])
    assert [body["messages"] for body in stub.bodies] == [HI, HI]


def test_what_is_not_sent_is_named(read):
    assert PromptTable(read([LAYOUTS["MT-Bench"][0]])).notes == [
        "These parts of the prompts' rows were not sent: turns.1."
    ]
    assert read([{"messages": HI, "tools": [{"name": "f"}]}]).attrs[SOURCE]["not sent"] == "tools"


@pytest.mark.parametrize(
    "name",
    [
        "p.ndjson",
        "p.xlsm",
        "P.PARQUET",
        "p.jsonl.gz",
        ' "C:\\My files\\a b.csv"',
        "week 3 qiuz.csv",
        ["a.txt", "b.txt"],
    ],
)
def test_a_files_name_is_refused_even_if_it_is_missing_or_misspelt(stub, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Week 3 quiz.csv").touch()
    with pytest.raises(InputError, match="read_prompts"):
        sweep(stub, name)


def test_a_sentence_that_ends_as_a_files_name_is_a_prompt_with_a_note():
    assert [note.kind for note in PromptTable("Write a package.json").notes] == ["file name"]
    assert PromptTable("Write a package.json.").notes == []
