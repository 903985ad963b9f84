"""Whether a server honours what it is sent."""
