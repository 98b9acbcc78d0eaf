"""What depends on the machine: precision, compiling, and the spread of work over devices."""
