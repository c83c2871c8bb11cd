"""What a file defines and what its changed lines say, in one form for every language."""
