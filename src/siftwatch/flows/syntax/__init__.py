"""How records are laid out in a file, whichever sensor wrote them."""
