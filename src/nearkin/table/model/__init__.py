"""What a fitted table model holds: its rows, its vote, and how they are updated."""
