"""`python -m sparkish` is the `sparkish` command."""

from sparkish.cli.main import main

main(prog_name="sparkish")
