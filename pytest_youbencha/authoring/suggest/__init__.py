"""What `yb suggest` needs besides its trials: the halves, the writer and its edits."""
