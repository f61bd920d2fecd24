"""One self-contained HTML page about a store. Its size depends on the concepts and runs, not on the pictures."""
