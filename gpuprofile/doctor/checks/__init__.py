"""The links of the chain: pure functions from facts to findings."""
