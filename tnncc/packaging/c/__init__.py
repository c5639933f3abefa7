"""The sources of the C library. In them, `NAME` stands for the name that the user gives it."""
