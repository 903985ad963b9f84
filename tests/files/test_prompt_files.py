import csv
import datetime
import gzip
import json
from decimal import Decimal

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.styles.numbers import BUILTIN_FORMATS

from llmlab.errors import InputError
from llmlab.files import prompt_files
from llmlab.files.number_formats import shown_number, shown_time
from llmlab.files.prompt_files import prompt_set, read_prompts
from llmlab.protocol import raw

TWO = ["Hello, world", "月亮"]
CONVERSATION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(tmp_path / name, **options)

    return read


@pytest.fixture
def workbook(tmp_path):
    def save(change=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffHello, world\r\n\r\n月亮"),
        ("a.txt", "Hello, world\r月亮\r"),
        ("export.txt", "id\tPrompt\n1\tHello, world\n2\t月亮\n"),
        ("A.CSV", 'ID,PROMPT \n1,"Hello, world"\n,\n\n2,月亮\n'),
        ("semicolons.csv", "id;prompt\n1;Hello, world\n2;月亮\n"),
        ("hint.csv", "sep=|\nid|prompt\n1|Hello, world\n2|月亮\n"),
        ("title.csv", '"Week 3" prompts,\nmade by,me\n\nid,prompt,note\n1,"Hello, world",\n2,月亮\n'),
        ("typed.csv", 'id, prompt\n1, "Hello, world"\n2, 月亮\n'),
        ("single.csv", "prompt\nHello, world\n月亮\n"),
        ("quoted.csv", 'Question\n"Hello, world"\n"月亮"\n'),
        ("joined.csv", 'id,prompt\n1,"Hello, world"\nid,prompt\n2,月亮\n'),
        ("index.csv", ',prompt\n0,"Hello, world"\n1,月亮\n'),
        ("pasted.csv", "```csv\nprompt\nHello, world\n月亮\n```\n"),
        ("a.tsv", "prompt\tid\nHello, world\t1\n月亮\t2\n"),
        ("list.json", json.dumps(TWO)),
        ("records.json", json.dumps([{"Prompt": text} for text in TWO], indent=2)),
        ("wrapped.json", json.dumps({"version": 1, "data": [{"prompt": text} for text in TWO]})),
        ("named.json", json.dumps({"prompts": TWO, "tags": ["a"]})),
        ("columns.json", json.dumps({"id": [1, 2], "prompt": TWO})),
        ("pandas.json", pd.DataFrame({"prompt": TWO, "n": [1, 2]}).to_json()),
        ("lines.json", '{"prompt": "Hello, world"}\n{"prompt": "月亮"}\n'),
        ("unicode text.txt", 'Prompt\tid\r\n"Hello, world"\t1\r\n月亮\t2\r\n'.encode("utf-16")),
        ("one column.txt", 'Question\r\n"Hello, world"\r\n月亮\r\n'.encode("utf-16")),
        ("titled.txt", "Week 3\t\n\nid\tprompt\n1\tHello, world\n2\t月亮\n"),
        ("big endian.csv", "\ufeffprompt\nHello, world\n月亮".encode("utf-16-be")),
        ("powershell.json", json.dumps(TWO).encode("utf-16")),
        ("titled.csv", 'Questions,\ninstruction,output\n"Hello, world",a\n月亮,b\n'),
        ("a.jsonl.gz", gzip.compress('"Hello, world"\n"月亮"'.encode(), mtime=0)),
        ("A.v2.CSV.GZ", gzip.compress("prompt\nHello, world\n月亮".encode(), mtime=0)),
        ("a.parquet", pd.DataFrame({"Prompt": TWO}).to_parquet()),
        ("a.jsonl", '\ufeff{"prompt": "Hello, world"}\r\n\r\n"月亮"'),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_files_as_people_save_them(read, name, content):
    assert list(read(name, content).prompt) == TWO


def test_a_byte_order_mark_does_not_hide_the_first_column(read):
    frame = read("a.csv", b'\xef\xbb\xbfprompt,id\r\n"One, two\nthree",7\r\n')
    assert frame.to_dict("records") == [{"prompt": "One, two\nthree", "id": "7"}]


def test_cells_stay_text_and_other_columns_come_along(read):
    frame = read("a.csv", "Topic,Expected,prompt,System Prompt,ID\nnull,1.50,NA,,007\n,None,0042,Be brief.,8\n")
    assert frame.to_dict("list") == {
        "prompt": ["NA", "0042"],
        "id": ["007", "8"],
        "system": [None, "Be brief."],
        "expected": ["1.50", "None"],
        "Topic": ["null", None],
    }


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")).filter(str.strip), min_size=1, max_size=4),
    st.sampled_from([",", ";", "\t", "json", "jsonl"]),
    st.booleans(),
)
def test_any_text_survives(tmp_path_factory, texts, form, with_ids):
    path = tmp_path_factory.getbasetemp() / f"any.{form if 'json' in form else 'csv'}"
    rows = [{"prompt": text} | ({"id": str(index)} if with_ids else {}) for index, text in enumerate(texts)]
    with path.open("w", encoding="utf-8", newline="") as file:
        if "json" in form:
            file.write("\n".join(json.dumps(row, ensure_ascii=False) for row in ([rows] if form == "json" else rows)))
        else:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=form)
            writer.writeheader()
            writer.writerows(rows)
    assert list(read_prompts(path).prompt) == texts


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
def test_only_cr_and_lf_end_a_line(read, name):
    text = " a\u2028b\x85c\x0cd " * 20_000  # also longer than the csv module's own limit on a cell
    content = {"a.txt": text, "a.jsonl": json.dumps(text, ensure_ascii=False), "a.csv": f"prompt\n{text}"}[name]
    assert list(read(name, content).prompt) == [text]


def test_a_separator_line_allows_prompts_of_several_lines(read):
    assert list(read("a.txt", "one\n\ntwo\n---\n\nthree\n---\n", separator="---").prompt) == ["one\n\ntwo", "three"]
    assert list(read("a.txt", "one\ntwo\n\n\nthree\n", separator="").prompt) == ["one\ntwo", "three"]


def test_conversations_raw_text_and_lists_of_answers(read):
    assert list(read("a.jsonl", f"{json.dumps({'messages': CONVERSATION})}\n" * 2).prompt) == [CONVERSATION] * 2
    assert list(read("a.json", json.dumps(CONVERSATION)).prompt) == [CONVERSATION]
    assert list(read("a.txt", "Once upon ", raw=True).prompt) == [raw("Once upon ")]
    assert list(read("a.json", '[{"prompt": 12, "expected": ["a", "b"]}]').iloc[0]) == ["12", ["a", "b"]]
    assert list(read("a.json", '{"system": "Be brief.", "prompts": ["a", "b"]}').system) == ["Be brief."] * 2


def test_column_and_header(read):
    assert read("a.csv", "prompt,Body\nold,new\n", column="body").to_dict("list") == {
        "prompt": ["new"],
        "input_prompt": ["old"],
    }
    assert list(read("a.csv", '"Hello, world"\n月亮\n', header=False).prompt) == TWO
    assert list(read("a.csv", '1,"Hello, world"\n2,月亮\n', header=False, column="B").prompt) == TWO


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{ticket body} ({No.})", "a {No.} \\1 (1)"),
        ('Use {"a": {"b": 1}} on {No.}', 'Use {"a": {"b": 1}} on 1'),
        ('Use {{"a": 1}} and {{No.}} on {No.}', 'Use {"a": 1} and {No.} on 1'),
    ],
)
def test_templates(read, template, expected):
    frame = read("a.csv", "No.,Ticket Body\n1,a {No.} \\1\n", template=template)
    assert frame.to_dict("records") == [{"prompt": expected, "No.": "1", "Ticket Body": "a {No.} \\1"}]


def test_a_template_over_lines_of_text(read):
    assert list(read("a.txt", "cats\ndogs", template="On {prompt}").prompt) == ["On cats", "On dogs"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "id,prompt\n1,Hello, world\n", {}, "row 2 has 3.*quotation marks"),
        ("a.csv", "prompt,id\nline one\nline two,1\n", {}, "row 2 has 1"),
        ("a.csv", 'id,prompt\n1,a\n2,"never closed\n3,b\n', {}, "row 3 has a cell that opens"),
        ("a.csv", "id,prompt\n1,a\n\nTotal,\n", {}, "row 4 has nothing under"),
        ("a.csv", "id,prompt\n1,a\n1,b\n", {}, "row 2 and row 3 both have the id '1'"),
        ("a.csv", "id,prompt\n1,a\n,b\n", {}, "row 3 has no id"),
        ("a.csv", "prompt,prompt\na,b\n", {}, "two columns called 'prompt'"),
        ("a.csv", "Prompt,PROMPT\na,b\n", {}, "could each be 'prompt'"),
        ("a.csv", "Write a poem\nWrite a song\n", {}, "Row 1 has.*header=False"),
        ("a.csv", "id;body;kind\n1;Why?;question\n2;So;remark\n", {}, r"\['id', 'body', 'kind'\].*column="),
        ("a.csv", "body\nx\n", {"template": "{body} {title}"}, "no column is called 'title'"),
        ("a.csv", "body\nx\n", {"template": "{{body}}"}, "names no column"),
        ("a.csv", "body\nx\n", {"template": "{body}", "column": "body"}, "Give one"),
        ("a.csv", "prompt\n", {}, "no prompts"),
        ("a.csv", "prompt\ncafé".encode("cp1252"), {}, "can't decode.*encoding="),
        ("a.csv", "prompt\na\n", {"header": 0}, "True or False"),
        ("a.csv", "messages\n\"[{'role': 'user', 'content': 'a'}]\"\n", {}, "row 2 has a conversation"),
        ("a.txt", "x", {"encoding": "klingon"}, "unknown encoding"),
        ("a.txt", "x", {"sheet": "One"}, "only an xlsx"),
        ("a.jsonl", '{"prompt": "a"}\n\n{"prompt": "b",}\n', {}, "line 3 is not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b", "prompt": "c"}\n', {}, "line 2.*'prompt' twice"),
        ("a.json", '[{"prompt": "a"}, {"prompt": 1.50}]', {}, "item 2 is 1.5, not text"),
        ("a.json", '[{"messages": [{"role": "robot", "content": "a"}]}]', {}, "item 1.*role 'robot'"),
        ("a.json", '{"train": ["a"], "test": ["b"]}', {}, "column="),
        ("a.json", "[" * 5000, {}, "line 1"),
        ("a.xlsx", "not a workbook", {}, "not an xlsx workbook"),
        ("a.txt", "prompt\tid\na\t1".encode("utf-16"), {"encoding": "cp1252"}, "NUL.*UTF-16"),
        ("a.txt", "Hello".encode("utf-16-le"), {}, "NUL.*utf-16-le"),
        ("a.txt", "一".encode("utf-16-le") * 3, {}, "NUL"),
        ("a.jsonl.gz", '"a"', {}, "not gzipped"),
        ("a.jsonl.gz", gzip.compress(b'"a"', mtime=0)[:-9], {}, "cut short"),
        ("a.gz", "x", {}, "must end in"),
        ("a.parquet", "x", {}, "not Parquet"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\nsize 9\n", {}, "git lfs pull"),
        ("a.docx", "x", {}, "must end in"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_ambiguous_or_broken_is_explained(read, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(name, content, **options)


def test_another_encoding_can_be_named(read):
    assert list(read("a.csv", "prompt\n月亮".encode("gb18030"), encoding="gb18030").prompt) == ["月亮"]


def test_missing_and_oversize_files(tmp_path):
    with pytest.raises(InputError, match=r"No such file|cannot find"):
        read_prompts(tmp_path / "big.txt")
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(prompt_files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 50 MB"):
        read_prompts(tmp_path / "big.txt")
    (tmp_path / "big.txt.gz").write_bytes(gzip.compress((tmp_path / "big.txt").read_bytes(), 1))
    with pytest.raises(InputError, match="limit of 50 MB"):
        read_prompts(tmp_path / "big.txt.gz")


def test_a_workbook_with_a_title_groups_and_typed_cells(workbook):
    rows = [
        ["Week 3"],
        ["Case", None, "Marking"],
        ["ID", "Prompt", "Expected", "System"],
        [1, " a\nb ", 0.1 + 0.2, "Be brief."],
        [],
        [2, 1999, datetime.date(2024, 3, 1)],
        [3, "NA", True],
    ]
    path = workbook(lambda book: book["Cases"].merge_cells("D4:D6"), Notes=[["Read me"]], Cases=rows)
    assert read_prompts(path).to_dict("list") == {
        "prompt": [" a\nb ", "1999", "NA"],
        "id": ["1", "2", "3"],
        "system": ["Be brief.", "Be brief.", None],
        "expected": ["0.3", "2024-03-01", "TRUE"],
    }


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.25, "0%", "25%"),
        (0.0125, "0.0%", "1.3%"),
        (1200, "#,##0", "1,200"),
        (3.5, '"$"#,##0.00', "$3.50"),
        (-3.5, '"$"#,##0.00', "-$3.50"),
        (-3.5, "#,##0.00_);[Red](#,##0.00)", "-3.50"),
        (1200, BUILTIN_FORMATS[44], "$1,200.00"),
        (1200.5, "#,##0.00\\ [$€-407]", "1,200.50 €"),
        (2.675, "0.00", "2.68"),
        (-0.004, "0.00", "0.00"),
        (7, "000", "007"),
        (5551234, "000-0000", "555-1234"),
        (2.5, '0.0" kg"', "2.5 kg"),
        (1_250_000, '0.0,,"M"', "1.3M"),
        (3.5, "# ?/?", "3 1/2"),
        (0.5, "?/8", "4/8"),
        (99_960, "0.00E+00", "99960"),
        (1200, "0.00E+00", "1.20E+03"),
        (-5, "0;[Red]0", "-5"),
        (0, '0;(0);"nil"', "nil"),
        (1.5, "@", "1.5"),
        (1.5, ";;;", "1.5"),
        (1.5, "[>100]0;0.000", "1.5"),
        (datetime.date(2024, 3, 1), "d mmmm yyyy", "1 March 2024"),
        (datetime.date(2024, 3, 1), "mm-dd-yy", "2024-03-01"),  # the built-in date, which each computer shows its way
        (datetime.date(2024, 3, 1), "[$-407]d. mmmm yyyy", "2024-03-01"),
        (datetime.time(14, 5), "h:mm AM/PM", "2:05 PM"),
        (datetime.timedelta(hours=30, minutes=5), "[h]:mm", "30:05"),
    ],
)
def test_a_cell_gives_what_it_shows(workbook, value, code, shown):
    rows = [["prompt", "expected"], ["a", value]]
    path = workbook(lambda book: setattr(book["One"]["B2"], "number_format", code), One=rows)
    assert read_prompts(path).expected[0] == shown


@given(st.integers(-(10**12), 10**12), st.text('0#?.,%/;@E+-"\\_*[]$ dmh', max_size=8))
def test_numbers_show_as_python_would_and_no_format_raises(cents, code):
    assert shown_number(cents / 100, "#,##0.00") == f"{Decimal(cents) / 100:,.2f}"
    assert isinstance(shown_number(cents / 100, code), str)
    assert isinstance(shown_time(datetime.date(2024, 3, 1), code), str)


def test_a_formula_that_gives_0_is_read_once_a_spreadsheet_has_saved_it(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsm") as book:
        book.calc_on_load = False
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["prompt", "expected"])
        sheet.write("A2", "a\r\n_x0041_")
        sheet.write_formula("B2", "=1-1", book.add_format({"num_format": "0%"}), 0)
    assert read_prompts(tmp_path / "book.xlsm").iloc[0].tolist() == ["a\r\n_x0041_", "0%"]


def test_sheets(workbook):
    path = workbook(Old=[["prompt"], ["a"]], New=[["prompt"], ["b"]])
    assert read_prompts(path, sheet="new").prompt[0] == read_prompts(path, sheet=1).prompt[0] == "b"
    with pytest.raises(InputError, match=r"\['Old', 'New'\] could each hold.*sheet="):
        read_prompts(path)
    with pytest.raises(InputError, match="no sheet 'Newer'"):
        read_prompts(path, sheet="Newer")


def test_a_failed_formula_is_not_a_prompt(workbook):
    with pytest.raises(InputError, match="row 3 has the formula error #N/A"):
        read_prompts(workbook(One=[["prompt"], ["a"], ["#N/A"]]))


def test_a_formula_with_no_saved_result_is_not_skipped(workbook):
    with pytest.raises(InputError, match="cell A3 has never been worked out"):
        read_prompts(workbook(One=[["prompt"], ["a"], ['=A2&"?"']]))


def test_a_formula_gives_its_saved_result_but_not_a_placeholder(tmp_path):
    def with_result(*result):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["prompt", "a"])
            sheet.write_formula("A3", '=A2&"?"', None, *result)
        return list(read_prompts(tmp_path / "book.xlsx").prompt)

    assert with_result("a?") == ["a", "a?"]
    with pytest.raises(InputError, match="cell A3"):
        with_result()


def test_a_stray_far_off_cell_is_refused_before_the_sheet_is_laid_out(workbook):
    path = workbook(lambda book: book["One"].cell(30_000, 1000, "x"), One=[["prompt"], ["a"]])
    with pytest.raises(InputError, match="30,000,000 cells"):
        read_prompts(path)


def test_the_shipped_sets():
    sets = {name: prompt_set(name) for name in ("stories", "facts", "extraction", "openings", "chinese")}
    assert all(len(frame) >= 12 and frame.prompt.is_unique for frame in sets.values())
    assert sets["openings"].prompt[0] == raw("Once upon a time, in a village by the sea,")
    assert all(row.expected in row.prompt for row in sets["extraction"].itertuples())
    assert not any(row.expected.lower() in row.prompt.lower() for row in sets["facts"].itertuples())
    with pytest.raises(InputError, match="stories"):
        prompt_set("story")
