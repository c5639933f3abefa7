"""The `tnncc` command. Each subcommand is one module, with `declare(parser)` and `run(arguments)`."""
