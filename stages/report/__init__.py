"""Self-contained HTML pages: the run's report, and parts that other pages share."""
