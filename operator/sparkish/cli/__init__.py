"""The `sparkish` command: its subcommands, their shared options, and local runs of a manifest."""
