"""One token at a time: the next distribution, coloured replies and branches."""
