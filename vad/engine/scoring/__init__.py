"""Running the stateless half of scoring on clips, and storing its records."""
