"""Training data that a change brings in."""


def test_one_id_is_one_problem_in_the_whole_run(run_prepare, jsonl):
    def numbered(name, *questions):
        return jsonl(
            name, [{"id": n, "question": q, "answer": "1"} for n, q in enumerate(questions)]
        )

    done = run_prepare(train=numbered("a.jsonl", "x", "y"), then={3: numbered("b.jsonl", "x", "z")})
    (same, first), later = done.problems(), done.problems("train/0003")
    assert [problem.id for problem in later] == [same.id, f"{first.id}@3"]


def test_what_is_evaluated_is_left_out(run_prepare, jsonl):
    rows = [("How many legs has a cat?", "4"), ("What is half of ten?", "5"), ("Name 1 + 1.", "2")]
    first, test, later = map(jsonl, ("a.jsonl", "b.jsonl", "c.jsonl"), (rows[:1], rows[1:2], rows))
    done = run_prepare(train=first, eval={"test": test}, then={3: later})
    assert done.prompts("train/0003") == [rows[0][0], rows[2][0]]
    assert [row["set"] for row in done.left_out] == ["train after 3"]
