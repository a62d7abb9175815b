"""Programs that the host sends into a container. They use only the standard library of Python 3.8."""
