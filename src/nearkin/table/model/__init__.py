"""What a fitted table model holds: its rows, its vote, its updates and its file."""
