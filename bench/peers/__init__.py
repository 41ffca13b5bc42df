"""What zpage is compared with, each set up as well as we know how."""
