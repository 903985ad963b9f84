"""What users hold. Each method hands its work to a lower layer."""
