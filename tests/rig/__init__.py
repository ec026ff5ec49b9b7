"""Three real nodes on one machine, each a set of namespaces, with no link to the machine's network."""
