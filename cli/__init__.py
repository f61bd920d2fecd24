"""Arguments in, tables and progress bars out. Each command imports what it needs only when it runs."""
