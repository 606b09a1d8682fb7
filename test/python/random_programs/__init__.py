"""Random programs, each with its own interpreter. `python -m random_programs` runs many."""
