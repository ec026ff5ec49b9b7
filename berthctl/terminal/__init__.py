"""What any command needs of the terminal: flags, output, errors and signals."""
