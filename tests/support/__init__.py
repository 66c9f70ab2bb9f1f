"""What the tests share: one-operator models, random draws, the oracle and the shared files."""
