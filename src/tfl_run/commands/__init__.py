"""The subcommands: arguments and printing only. With `cli`, the only users of click."""
