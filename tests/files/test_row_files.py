import csv
import datetime
import json
import re
from dataclasses import replace
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from llmlab.errors import InputError
from llmlab.files import row_files
from llmlab.files.row_files import load_rows, save_rows
from llmlab.protocol import COLUMNS
from tests.analysis.sweeps import sweep

INFO = sweep(lambda *_: "", ["off", "5"], parameter="top_k", held={"stop": ["月"]}, scores=["ok"]).info
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "'=1", "{=1}", "http://localhost/"]
lossless = pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])


def rows_with(texts):
    count = len(texts)
    plain = {
        "sample_id": range(count),
        "condition_id": [0] * count,
        "cached": [True] * count,
        "text": texts,
        "ok": [1.0] * count,
    }
    columns = {name: [None] * count for name in COLUMNS} | plain
    return pd.DataFrame({name: pd.Series(values, dtype=COLUMNS.get(name)) for name, values in columns.items()})


def awkward_rows():
    frame = rows_with(["a\u2028b\x85c\r\n\0", "", None])
    values = {
        "prompt": ["NA", "null", "007"],
        "value": [0.1 + 0.2, np.nan, 5e-324],
        "seed": [2**62 + 1, None, 0],
        "created": ["2024-03-01T10:00:00.000001Z", None, "2024-03-01T10:00:00Z"],
        "sent": [{"top_k": 5, "temperature": 1.0}, {}, {"stop": ["月"]}],
        "tool_calls": [[{"id": "a", "name": "f", "arguments": '{"x":'}], None, None],
        "token_ids": [[1, 2], [], None],
        "logprobs": [[-0.1, None, -np.inf], [], None],
    }
    extras = {
        "ok": pd.array([True, None, False], dtype="boolean"),
        "ratio": [np.inf, -np.inf, np.nan],
        "expected": pd.Series(["1", 1, ["a", {"b": None}]], dtype=object),
        "half": pd.Series(["\ud83d", None, ""], dtype=object),
        "主题": ["a", None, "c"],
        "level": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
        "small": np.array([0.1, 2, 3], dtype="float32"),
        "count": pd.array([1, None, 3], dtype="Int8"),
        "day": pd.to_datetime(["2024-03-01", None, "2024-07-01"]),
        "zoned": pd.to_datetime(["2024-03-01", None, "2024-07-01"]).tz_localize("Europe/Oslo"),
        "took": pd.to_timedelta([1.5, None, 3], unit="s"),
    }
    return frame.assign(**{name: pd.Series(v, dtype=COLUMNS[name]) for name, v in values.items()}, **extras)


@lossless
@pytest.mark.parametrize("count", [3, 1, 0])
def test_rows_come_back_the_same(tmp_path, suffix, count):
    frame = awkward_rows().head(count)
    save_rows(frame, INFO, tmp_path / "new folder" / f"rows{suffix}")
    loaded, info = load_rows(tmp_path / "new folder" / f"rows{suffix}")
    pd.testing.assert_frame_equal(loaded, frame, check_exact=True)
    assert repr(loaded.to_dict("list")) == repr(frame.to_dict("list"))  # tells 1 from 1.0, and a list from an array
    assert info == INFO


@lossless
@settings(max_examples=15)
@given(st.lists(st.none() | st.text(), min_size=1, max_size=20))
def test_any_text_comes_back(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    save_rows(rows_with(texts), INFO, path)
    assert load_rows(path)[0].text.to_numpy(dtype=object, na_value=None).tolist() == texts


def test_other_programs_read_the_files(tmp_path):
    frame = rows_with(["a\u2028b", "月"])
    for name in ("rows.jsonl", "rows.parquet"):
        save_rows(frame, INFO, tmp_path / name)
    assert len((tmp_path / "rows.jsonl").read_text(encoding="utf-8").splitlines()) == 2
    assert list(pd.read_json(tmp_path / "rows.jsonl", lines=True).text) == list(frame.text)
    assert list(pd.read_parquet(tmp_path / "rows.parquet").text) == list(frame.text)


@lossless
def test_a_newer_format_is_refused(tmp_path, monkeypatch, suffix):
    with monkeypatch.context() as newer:
        newer.setattr(row_files, "FORMAT", 99)
        save_rows(rows_with(["a"]), INFO, tmp_path / f"rows{suffix}")
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        load_rows(tmp_path / f"rows{suffix}")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-20], "line 2 is not a whole row"),
        (lambda text: text + text, "second run starts on line 3"),
        (lambda text: text.partition("\n")[2], "nothing in it describes a run"),
        (lambda text: text.replace('"cached": true', '"cached": "no"'), "row 1 has 'no' under 'cached'"),
        (lambda text: text.replace('"sample_id": 1,', '"sample_id": 1.5,'), "row 2 has 1.5 under 'sample_id'"),
        (lambda text: text.replace('"sample_id": 1,', '"sample_id": "x",'), "'sample_id' was saved as int64"),
        (lambda text: text.replace('"text": "b", ', ""), r"line 2 differs.*\['text'\]"),
        (lambda text: text.replace('"provider": "http", ', ""), "damaged"),
        (lambda text: "", "nothing in it describes a run"),
    ],
)
def test_a_spoiled_file_is_explained(tmp_path, edit, message):
    path = tmp_path / "rows.jsonl"
    save_rows(rows_with(["a", "b"]), INFO, path)
    path.write_text(edit(path.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_rows(path)


def test_a_file_that_another_tool_rewrote(tmp_path):
    path = tmp_path / "rows.jsonl"
    save_rows(rows_with(["a", "b"]), INFO, path)
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    lines = [json.dumps(row | {"sample_id": float(row["sample_id"])}, sort_keys=True) for row in rows]
    path.write_bytes("\r".join(lines).encode())
    pd.testing.assert_frame_equal(load_rows(path)[0], rows_with(["a", "b"]))


def test_a_file_that_lost_rows_says_so(tmp_path):
    path = tmp_path / "rows.jsonl"
    save_rows(rows_with(["a", "b"]), INFO, path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().splitlines()[0] + b"\r\n\r\n")
    assert load_rows(path)[1] == replace(INFO, notes=["The file was saved with 2 rows and now has 1."])


def test_foreign_and_cut_parquet(tmp_path):
    path = tmp_path / "rows.parquet"
    pd.DataFrame({"a": [1]}).to_parquet(path)
    with pytest.raises(InputError, match="nothing in it describes a run"):
        load_rows(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        load_rows(path)


@lossless
def test_a_column_of_python_objects_is_saved_as_text_with_a_note(tmp_path, suffix):
    frame = rows_with(["a", "b"]).assign(day=[datetime.date(2024, 3, 1), None], band=pd.cut([1, 3], [0, 2, 4]))
    save_rows(frame, INFO, tmp_path / f"rows{suffix}")
    loaded, info = load_rows(tmp_path / f"rows{suffix}")
    assert loaded[["day", "band"]].to_dict("list") == {"day": ["2024-03-01", None], "band": ["(0, 2]", "(2, 4]"]}
    assert info.notes[-1].endswith("saved as text, in: day, band.")


def test_a_date_goes_into_a_spreadsheet_with_no_quotation_marks(tmp_path):
    save_rows(rows_with(["a"]).assign(day=[datetime.date(2024, 3, 1)]), INFO, tmp_path / "rows.csv")
    assert pd.read_csv(tmp_path / "rows.csv")["day"][0] == "2024-03-01"


def test_a_failed_save_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text("old", encoding="utf-8")
    with pytest.raises(InputError, match="name of its own"):
        save_rows(rows_with(["a"]).assign(llmlab=1), INFO, path)
    with pytest.raises(InputError, match="must end in"):
        save_rows(rows_with(["a"]), INFO, tmp_path / "rows.json")
    assert (list(tmp_path.iterdir()), path.read_text(encoding="utf-8")) == ([path], "old")


def test_csv_has_no_formulas_and_the_marks_can_be_taken_off(tmp_path):
    texts = [*FORMULAS, "-0.5", "it's", '月,"a"\n\x07', "x" * 40_000]
    save_rows(rows_with(texts).assign(**{"=name": -1.5}), INFO, tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == [f"'{text}" for text in texts[:7]] + texts[7:]
    assert rows[0]["'=name"] == "-1.5"


def test_xlsx_cells_are_text_and_numbers(tmp_path):
    save_rows(rows_with([*FORMULAS, "007"]).assign(seed=2**62 + 1), INFO, tmp_path / "rows.xlsx")
    book = openpyxl.load_workbook(tmp_path / "rows.xlsx")
    columns = {column[0].value: column[1:] for column in book["rows"].columns}
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in columns["text"]] == [
        (text, "s", None) for text in [*FORMULAS, "007"]
    ]
    assert [columns[name][1].value for name in ("sample_id", "cached", "seed", "cost")] == [
        1,
        True,
        str(2**62 + 1),
        None,
    ]
    assert json.loads(dict(book["run"].values)["conditions"])[0]["sent"] == INFO.held


def texts_in_xlsx(path, texts):
    save_rows(rows_with(texts), INFO, path)
    with CalamineWorkbook.from_path(path) as book:
        header, *rows = book.get_sheet_by_name("rows", load_merged_cells=False).to_python()
    parts = [index for index, name in enumerate(header) if re.fullmatch(r"text( \(part \d+\))?", name)]
    assert all(len(row[index].encode("utf-16-le")) <= 2 * 32_767 for row in rows for index in parts)
    return ["".join(row[index] for index in parts) for row in rows]


def test_xlsx_loses_nothing_of_long_or_odd_text(tmp_path):
    texts = [
        "ab" * 40_000,
        "😀" * 20_000,
        "\0\x07\r\n x ",
        "_x0041_" * 9000,
        "_x0041_x0042_",
        "<r>a & <f>1</f>\x07</r>",
    ]
    assert texts_in_xlsx(tmp_path / "rows.xlsx", texts) == texts


@settings(max_examples=15)
@given(st.lists(st.lists(st.sampled_from(["<r>", "</r>", "_x0041", "_", "\r", " ", "&", "\x01"])).map("".join)))
def test_xlsx_markup_in_text_stays_text(tmp_path_factory, texts):
    assert texts_in_xlsx(tmp_path_factory.getbasetemp() / "any.xlsx", texts) == texts


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_spreadsheets_take_every_column_but_do_not_load(tmp_path, suffix):
    save_rows(awkward_rows(), INFO, tmp_path / f"rows{suffix}")
    read = pd.read_csv if suffix == ".csv" else partial(pd.read_excel, engine="openpyxl")
    table = read(tmp_path / f"rows{suffix}")
    assert list(table) == list(awkward_rows())
    assert json.loads(table.sent[0]) == {"top_k": 5, "temperature": 1.0}
    with pytest.raises(InputError, match=r"only \.jsonl and \.parquet"):
        load_rows(tmp_path / f"rows{suffix}")
