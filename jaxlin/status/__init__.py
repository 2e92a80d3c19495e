"""What grants a status: the verdict, and the probes that look past a solver's last step."""
