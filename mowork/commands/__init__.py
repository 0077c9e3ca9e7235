"""One module for each command, with `run(args)` giving the exit code."""
