"""From user arguments to frozen, hashable descriptions of what is pooled. Pure Python."""
