"""The CA and the certificates that Berth serves with."""
