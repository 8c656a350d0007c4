"""The subcommands of `lagrange-consistency`. Each imports what it needs only once it runs."""
