"""How does held room reach its owner? Gates are lifted here."""
