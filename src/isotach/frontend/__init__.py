"""Front ends: each turns one kind of source into IR, with errors that point at the user's line."""
