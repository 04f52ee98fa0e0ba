"""What the drivers of both games share."""
