"""What to do about a finding, in commands that fit the machine."""
