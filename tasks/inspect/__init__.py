"""What shows a store: search, audit and the report."""
