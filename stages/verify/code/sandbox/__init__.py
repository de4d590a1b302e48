"""What runs inside a launcher. It imports nothing from rlvr, so a bare Python can run it.

    server (holds the tests, runs no foreign code)
      |- spawner -> a cell for each run of the program
      '- spawner -> a cell for each run of a problem's function tests

The spawners are forked before the first job arrives, so a cell's memory holds no job but its own.
"""
