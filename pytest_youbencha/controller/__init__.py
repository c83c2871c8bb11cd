"""What spans trials and so belongs to the controller, and how a worker asks for it."""
