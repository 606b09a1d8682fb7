"""Random Python programs with nested branches, loops and exits."""
