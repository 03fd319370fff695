"""Commands and their output. The rules live further down."""
