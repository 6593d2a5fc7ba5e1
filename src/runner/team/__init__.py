"""The rules of a team. `engine` runs its members."""
