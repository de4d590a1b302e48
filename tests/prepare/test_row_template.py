"""Prompts that a source puts together from several columns."""

import pytest

from rlvr.stages.errors import UserError
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare.reading import read_entries

STORY = "{{ Body }} {{ Question }}"
ROW = {"Body": "Ann has 3.", "Question": "How many?", "Equation": "( 3.0 )", "Answer": 3}


@pytest.fixture
def entries(tmp_path, jsonl):
    def read(template, *rows, path=None):
        source = SourceParams(path=path or jsonl("a.jsonl", rows), row_template=template)
        return list(read_entries(source, tmp_path))

    return read


def test_the_prompt_holds_the_named_columns_and_no_other(entries):
    (entry,) = entries(STORY, ROW)
    assert (entry.problem.prompt, entry.problem.answer) == ("Ann has 3. How many?", "3")
    assert entry.problem.columns["Body"] == "Ann has 3."


def test_a_spreadsheet_gives_the_same_prompt_whatever_its_title_and_letter_case(entries, tmp_path):
    (tmp_path / "a.csv").write_text("Answer\n\nBODY;The Ask;Answer\nAnn has 3.;How many?;3\n")
    (entry,) = entries("{{ Body }} {{ the_ask }}", path="a.csv")
    assert entry.problem.prompt == "Ann has 3. How many?"


@pytest.mark.parametrize("nothing", [{}, {"hint": None}, {"hint": ""}])
def test_an_absent_null_or_empty_cell_is_nothing(entries, nothing):
    template = "{{ Question }}{{ hint }}{% if hint %}!{% endif %}{{ hint | default('-') }}"
    found = entries(template, ROW | nothing, ROW | {"hint": 0.5})
    assert [each.problem.prompt for each in found] == ["How many?-", "How many?0.5!0.5"]


def test_cells_stay_text_as_the_file_spells_them(entries, tmp_path):
    line = '{"a": "{{ 7 * 7 }} <b>", "b": 0.10, "c": ["x", "y"], "answer": 1}'
    (tmp_path / "b.jsonl").write_text(line)
    (entry,) = entries("{{ a }} {{ b }} {{ c | join('/') }}", path="b.jsonl")
    assert entry.problem.prompt == "{{ 7 * 7 }} <b> 0.10 x/y"


def test_a_code_problem_keeps_its_tests(entries):
    (entry,) = entries("Python: {{ text }}", {"text": "Add.", "test_list": ["assert f() == 1"]})
    assert (entry.problem.task, entry.problem.prompt) == ("code", "Python: Add.")
    assert entry.problem.checks["tests"]


def test_a_row_that_does_not_suit_the_template_is_a_fault_of_its_own(entries):
    rows = [ROW | {"meta": {"story": story}} for story in ("Once.", " ")] + [ROW | {"meta": {}}]
    good, blank, lacking = entries("{{ meta.story }}", *rows)
    assert (good.fault, blank.fault) == (None, "the prompt is empty")
    assert "no attribute 'story'" in lacking.fault


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ Bdy }} {{ Question }}", r"a\.jsonl line 1 has no column for .*Bdy.*are 'Body'"),
        ("{Body} {Question}", "names no column"),
        ("{{ Body }", "row_template, line 1"),
        ("{{ Body | random }}", "No filter named 'random'"),
        ("{{ Body.__class__.__mro__ }}", "may only read its row"),
    ],
)
def test_a_template_that_cannot_work_is_refused_with_the_cause(entries, template, message):
    with pytest.raises(UserError, match=message):
        entries(template, ROW)


def test_a_template_and_a_prompt_column_exclude_each_other():
    with pytest.raises(ValueError, match="keep one"):
        SourceParams(path="a.jsonl", row_template=STORY, prompt_column="Body")


def test_a_column_may_be_named_like_a_function_of_jinja(entries):
    (entry,) = entries("{{ range }} {{ dict }}", ROW | {"range": "1 to 3", "dict": "a"})
    assert entry.problem.prompt == "1 to 3 a"


@pytest.mark.parametrize("template", ["{{ meta.items }}", "{{ meta | map('upper') }}"])
def test_no_prompt_holds_an_address_in_memory(entries, template):
    (entry,) = entries(template, ROW | {"meta": {"items": "three"}})
    assert "row_template fails on this row: it prints a" in entry.fault
