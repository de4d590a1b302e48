import json
import xml.etree.ElementTree as ElementTree

from rlvr.stages.compare.comparison import Comparison, Outcome
from rlvr.stages.compare.page import write_comparison
from rlvr.stages.compare.tables import Table, as_markdown, as_text, result_tables

MARKUP = "<script>x</script>"


def comparison(gains, missing=()):
    def scores(gain):
        return {MARKUP: {f"problem {n}": n % 2 / 4 + gain for n in range(30)}}

    outcomes = [
        Outcome(name, seed, f"run-{seed}", scores(0), scores(gain), [0.1, 0.2 + gain])
        for name, by_seed in gains.items()
        for seed, gain in enumerate(by_seed)
    ]
    return Comparison(MARKUP, list(gains), {"key": [MARKUP] * len(gains)}, outcomes, list(missing))


def test_the_table_says_which_variants_differ_and_which_cannot_be_told_apart():
    gains = {"a": [0.1, 0.1, 0.1], "b": [0.59, 0.6, 0.61], "c": [0.0, 0.1, 0.5], "failed": []}
    (table,) = result_tables(comparison(gains))
    assert table.caption.endswith("30 problems; intervals corrected for 2 comparisons")
    assert [" ".join(line.split()) for line in as_text(table).splitlines()[2:]] == [
        "a 0.125 0.225 0.225 0.225 0.225 - - reference",
        "b 0.125 0.725 0.715 0.725 0.735 +0.500 +0.464 to +0.536 better than a",
        "c 0.125 0.325 0.125 0.225 0.625 +0.100 -0.848 to +1.000 no detectable difference",
        "failed - - - - - unpaired",
    ]


def test_the_page_the_plot_and_the_figures_hold_user_text_as_text(tmp_path):
    write_comparison(comparison({"a": [0, 0.1], MARKUP: [0.2, 0.1]}, ["b seed 1"]), tmp_path / "c")
    page = (tmp_path / "c" / "index.html").read_text()
    assert "<script" not in page
    assert page.count("<svg") == 2
    assert "left out: b seed 1" in page
    plot = ElementTree.parse(tmp_path / "c" / "differences.svg")
    assert MARKUP in [each.text for each in plot.iterfind(".//{*}text")]
    (difference,) = json.loads((tmp_path / "c" / "results.json").read_text())["differences"]
    assert (difference["variant"], difference["verdict"]) == (MARKUP, "no detectable difference")


def test_there_is_a_page_even_when_the_reference_failed(tmp_path):
    write_comparison(comparison({"a": [], "b": [0.2, 0.1]}), tmp_path / "c")
    assert "unpaired" in (tmp_path / "c" / "index.html").read_text()
    assert not (tmp_path / "c" / "differences.svg").exists()


def test_markdown_shows_user_text_as_it_is():
    from markdown_it import MarkdownIt

    text = "<b>|[a](b) ![c](d) *e* `f` &amp; \\\n# g"
    tokens = MarkdownIt().enable("table").parse(as_markdown(Table(text, [text], [[text]])))
    shown = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert shown == [[("text", text.replace("\n", "\\n"))]] * 3
