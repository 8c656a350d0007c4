"""The methods that a study compares. Ours use the same interface, `Method`, as a user's own."""
