"""Working in float64 inside a user's program, whatever its own precision and settings."""
