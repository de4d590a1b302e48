from rlvr.flows.cli import main

main()
