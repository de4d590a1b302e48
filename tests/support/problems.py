from rlvr.stages.prepare.reading import read_entries


def read_problems(spec, root, **options):
    """The problem of every row of a source, usable or not."""
    return [entry.problem for entry in read_entries(spec, root, **options)]
