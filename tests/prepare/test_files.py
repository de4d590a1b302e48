"""Files as people save them give the problems of a clean file, or a message that says why not."""

import gzip
import json
import re

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare.json_rows import json_rows
from rlvr.stages.prepare.reading import read_entries
from rlvr.stages.prepare.rows import MAX_ROW_SIZE
from support.problems import read_problems

PAIRS = [
    ("A café bill of 20 + 5?", "025"),
    ('Say "half",\nas a fraction', "1/2"),
    ("1000 + 80?", "1,080"),
    ("Twenty digits?", "12345678901234567890"),
    ("What is missing?", "NA"),
]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", header=("question", "answer")):
    quoted = [['"' + cell.replace('"', '""') + '"' for cell in pair] for pair in PAIRS]
    return "".join(delimiter.join(cells) + "\n" for cells in [header, *quoted])


def read(folder, name, content=None, warnings=None):
    if content is not None:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    warn = ([] if warnings is None else warnings).append
    return [(p.prompt, p.answer) for p in read_problems(name, folder, warn=warn)]


SAVED = {
    "clean.csv": table(),
    "tabs.tsv": table("\t"),
    "semicolons.csv": table(";"),
    "sep_line.csv": "sep=;\n" + table(";"),
    "bom_crlf.csv": "\ufeff" + table().replace("\n", "\r\n"),
    "dos_end_mark.csv": table() + "\x1a",
    "old_mac.csv": table().replace("\n", "\r"),
    "header_case.CSV": table(header=(" Question ", "FINAL Answer")),
    "title.csv": 'Question\nMy "best, and last\n,\n' + table(),
    "blank_rows.csv": "\n" + table().replace('"025"\n', '"025"\n\n,\n') + " , \n",
    "empty_columns.csv": table(header=("question", "answer", "", "")),
    "spaces_after_commas.csv": table(", "),
    "text_formula.csv": table().replace('"025"', '="025"'),
    "header_twice.csv": table().replace('"025"\n', '"025"\nquestion,answer\n'),
    "windows.csv": table().encode("cp1252"),
    "utf16.txt": table("\t").encode("utf-16"),
    "utf16_no_bom.csv": table().encode("utf-16-be"),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "clean.jsonl": JSONL,
    "lines.json": JSONL,
    "no_suffix": JSONL,
    "bom_crlf.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "key_case.jsonl": JSONL.replace('"answer"', '" Answer"'),
    "utf16.jsonl": JSONL.encode("utf-16"),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_gives_the_problems_of_a_clean_one(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == PAIRS


def write_arrow(path, writer):
    rows = pa.Table.from_pylist(ROWS)
    with writer(str(path), rows.schema) as file:
        file.write_table(rows)


BINARY = {
    "set [1].parquet": lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path),
    "stream.arrow": lambda path: write_arrow(path, pa.ipc.new_stream),
    "file.arrow": lambda path: write_arrow(path, pa.ipc.new_file),
    "saved": lambda path: datasets.Dataset.from_list(ROWS).save_to_disk(path),
}


@pytest.mark.parametrize("name", BINARY)
def test_binary_formats_give_the_same_problems(tmp_path, name):
    BINARY[name](tmp_path / name)
    assert read(tmp_path, name) == PAIRS


def test_json_numbers_keep_their_spelling(tmp_path):
    numbers = ["0.10", "4.5e33", "27.0", "12345678901234567890", "0", "0.12345678901234567890123"]
    content = "".join(f'{{"question": "q", "answer": {number}}}\n' for number in numbers)
    assert [answer for _, answer in read(tmp_path, "a.jsonl", content)] == numbers


def test_single_precision_answers_gain_no_digits(tmp_path):
    answers = pa.array([0.1, None], pa.float32())
    pq.write_table(pa.table({"question": ["a", "b"], "answer": answers}), tmp_path / "a.parquet")
    assert read(tmp_path, "a.parquet") == [("a", "0.1"), ("b", "")]


GOOD = '{"question": "a", "answer": "1"}\n'
BROKEN = {
    "cut.jsonl": (GOOD * 2 + GOOD[:20] + "\n" + GOOD, "line 3: the row is not valid JSON"),
    "unclosed.jsonl": (GOOD + GOOD[:-2] + "\n" + GOOD, "line 2: the row is not valid JSON"),
    "scalar.jsonl": (GOOD + "\n7\n", "line 3: a row must be an object"),
    "deep.jsonl": ('{"a": ' + "[" * 100_000, "line 1: .*nested too deeply"),
    "cut.json": ("[\n" + GOOD, "line 3: the file ends before"),
    "comma.csv": ('question,answer\n"a\nb",1\nc,1,080\n', "line 4: .*more cells"),
    "quote.csv": ('question,answer\na,1\n"b,2\nc,3\n', "line 3: the quotes do not match"),
    "twice.csv": ("question,answer,Answer\na,1,2\n", "line 1: two columns are named 'answer'"),
    "mixed.csv": ("question,answer\né,1\n".encode() + b"\xe9,2\n", "line 3: .*not utf-8"),
    "other.csv": ("task,result\na,1\n", "line 2 has no prompt column.*'task'.*prompt_column"),
    "no_gold.jsonl": ('{"question": "a", "response": "1"}', "line 1 has no answer column"),
    "empty.jsonl": ("", "has no rows"),
    "header.csv": ("question,answer\n", "has no rows"),
    "book.xlsx": (b"PK\x03\x04\x14\x00", "is a zip archive or a spreadsheet"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-20], "cannot be read"),
    "text.parquet": (GOOD, "cannot be read"),
    "text.arrow": (GOOD, "cannot be read"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_line(tmp_path, name):
    content, message = BROKEN[name]
    with pytest.raises(UserError, match=f"^{name} {message}"):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("content", "answer", "doubt"),
    [
        ("question;answer\nHalf?;0,5\n", "0,5", "line 2.*decimal comma"),
        ("question,answer\nHalf?,02-Jan\n", "02-Jan", "line 2.*spreadsheet"),
        ("question,answer\nBig?,1.23457E+19\n", "1.23457E+19", "line 2.*spreadsheet"),
        ("question,answer,topic\nSum?,1,080\nTwo?,2,sums\n", "1", "line 2.*1,080.*double quotes"),
        (b"question,answer\nCaf\xe9?,1\n", "1", "read as Windows-1252"),
    ],
)
def test_an_ambiguous_file_is_read_as_written_with_a_warning(tmp_path, content, answer, doubt):
    warnings = []
    assert read(tmp_path, "a.csv", content, warnings)[0][1] == answer
    assert len(warnings) == 1
    assert re.search(doubt, warnings[0])


def test_a_column_of_numbers_after_the_answer_is_no_split_answer(tmp_path):
    warnings = []
    read(tmp_path, "a.csv", "question,answer,page\nOne?,1,120\nTwo?,2,7\n", warnings)
    assert not warnings


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.jsonl", GOOD + '{"question": "'), ("a.csv", "question,answer\n")],
    ids=["jsonl", "csv"],
)
def test_an_oversized_row_is_refused_before_its_end_is_read(tmp_path, name, start):
    filler = gzip.compress(b"x" * MAX_ROW_SIZE, compresslevel=1)
    content = gzip.compress(start.encode()) + filler * 3 + b"not gzip: an error, if it were read"
    with pytest.raises(UserError, match="line 2: the row is larger than the limit of 64 MiB"):
        read(tmp_path, f"{name}.gz", content)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", GOOD + '{"question": "LONG"}\n'), ("a.csv", "question,answer\nLONG,1\n")],
    ids=["jsonl", "csv"],
)
def test_a_row_just_over_the_limit_is_refused(tmp_path, name, content):
    with pytest.raises(UserError, match="line 2: the row is larger"):
        read(tmp_path, name, content.replace("LONG", "x" * MAX_ROW_SIZE))


def test_an_oversized_binary_row_is_refused(tmp_path):
    rows = pa.table({"question": ["a", "x" * (MAX_ROW_SIZE + 1)], "answer": ["1", "2"]})
    pq.write_table(rows, tmp_path / "a.parquet")
    with pytest.raises(UserError, match="row 2: the row is larger"):
        read(tmp_path, "a.parquet")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    st.lists,
    max_leaves=5,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=4), st.none() | st.just(2))
def test_json_rows_are_the_same_in_any_layout(rows, indent):
    objects = [json.dumps(row, indent=indent) for row in rows]
    for content in (json.dumps(rows, indent=indent), "\n".join(objects), "".join(objects)):
        assert [row.cells for row in json_rows(content, "a")] == rows


def test_each_json_row_knows_its_line():
    content = '\n{"a":\n1}\n[\n{},\n\n{},]\n\ufeff{}'
    places = ["a line 2", "a line 5 (item 1)", "a line 7 (item 2)", "a line 8"]
    assert [row.where for row in json_rows(content, "a")] == places


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    question = "x" * 2**20 + "é?"
    content = f"question,answer\r\n{question},1\r\n".encode(encoding)
    assert read(tmp_path, "a.csv", content) == [(question, "1")]


UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize(
    ("question", "encodings"),
    [
        *((word, [*UNICODE, "cp1252"]) for word in ("Zoë", "£5", "½ Größe ¾", "20°", "“a”")),
        *((word, UNICODE) for word in ("√2 What is 20 + 5?", "π", "小明", "Розе")),
        ("\x1b[31mred\x1b[0m", ["utf-8"]),
    ],
)
def test_a_short_file_keeps_its_letters(tmp_path, question, encodings):
    """A guess from statistics has little to go on here."""
    row = json.dumps({"question": question, "answer": "1"}, ensure_ascii=False)
    files = {"a.csv": f"{question}\nquestion,answer\n{question},1\n", "a.jsonl": row}
    for encoding in encodings:
        for name, content in files.items():
            assert read(tmp_path, name, content.encode(encoding)) == [(question, "1")], encoding


def test_folders_and_globs_are_read_in_name_order(tmp_path, jsonl):
    jsonl("sets/b/2.jsonl", [("b", "2")])
    jsonl("sets/a.jsonl", [("a", "1")])
    jsonl("sets/.ipynb_checkpoints/a.jsonl", [("stale", "0")])
    (tmp_path / "sets/README.md").write_text("About these")
    for source in ("sets", "sets/**/*", str(tmp_path / "sets/**/*.jsonl")):
        assert read(tmp_path, source) == [("a", "1"), ("b", "2")]


def test_a_folder_of_splits_warns_unless_one_is_chosen(tmp_path, jsonl):
    jsonl("set/train-00000.jsonl", [("a", "1")])
    jsonl("set/test-00000.jsonl", [("b", "2")])
    warnings = []
    assert read(tmp_path, SourceParams(path="set", split="test"), None, warnings) == [("b", "2")]
    assert not warnings
    assert len(read(tmp_path, "set", None, warnings)) == 2
    assert "train and test files" in warnings[0]


@pytest.mark.parametrize("above", ["", "My games\n\n", "sep=;\n", "My games;;\n"])
def test_an_environments_columns_may_have_any_names_under_a_title(above, tmp_path):
    (tmp_path / "games.csv").write_text(f"{above}stones;level;note\n13;easy;\n14;hard;a, b\n")
    warnings = []
    entries = list(read_entries("games.csv", tmp_path, plays=True, warn=warnings.append))
    assert [each.problem.columns["stones"] for each in entries] == ["13", "14"]
    assert len(warnings) == bool(above) and not any(each.fault for each in entries)
