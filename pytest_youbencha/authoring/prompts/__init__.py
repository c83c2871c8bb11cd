"""Whether a prompt is fair: it asks for all that the hidden tests need, and does not tell how."""
