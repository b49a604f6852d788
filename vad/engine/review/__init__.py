"""What a user decided about a results directory's events. It is stored in the directory's `review/`."""
