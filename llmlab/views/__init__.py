"""What every room draws with: escaped HTML, figures and the console."""
