"""`python -m rlvr.stages.doctor [CHECK...]`: `rlvr doctor`, where rlvr's other needs are absent."""

import sys

from rlvr.stages.doctor.checks import examine
from rlvr.stages.errors import UserError

if __name__ == "__main__":
    try:
        examine(sys.argv[1:], lambda line: print(line, flush=True))
    except UserError as error:
        sys.exit(f"error: {error}")
