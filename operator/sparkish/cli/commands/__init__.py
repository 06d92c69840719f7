"""One module per `sparkish` subcommand. Each defines a click command that has the name of the module."""
