"""What the commands print: tables and sentences for a terminal, and web pages."""
